import pytest

from streamdrift.diagnosis.harm.findings import Finding, decide


@pytest.mark.parametrize(
    ("evidence", "verdict"),
    [
        ({}, "unknown"),
        ({"estimate": "likely_benign"}, "likely_benign"),
        ({"estimate": "likely_benign", "top_records": "harmful"}, "harmful"),
        ({"estimate": "harmful", "top_records": "likely_benign"}, "unknown"),
        ({"estimate": "likely_benign", "labels": "harmful"}, "harmful"),
        ({"estimate": "harmful", "labels": "likely_benign"}, "likely_benign"),
        ({"estimate": "harmful", "labels": "unknown"}, "harmful"),
    ],
)
def test_the_order_of_evidence(evidence, verdict):
    findings = [Finding(source, "accuracy", 0.8, 0.7, 0.9, 0.9, 50, said) for source, said in evidence.items()]
    assert decide(findings, ["accuracy"])[0] == verdict


def test_benign_needs_both_precision_and_recall():
    precision = Finding("labels", "precision", 0.9, 0.88, 0.92, 0.9, 500, "likely_benign")
    assert decide([precision], ["precision", "recall"])[0] == "unknown"
