"""Mechanisms whose credentials come from outside the options, and those that a client cannot speak."""

import os
import sys

import pytest
from streamdrift_connectors.kafka.topic import Topic

from streamdrift.core.errors import SettingsError
from streamdrift.settings.values import ReadSettings
from tests.connectors.kafka.reading import numbered, read
from tests.support.msk import IamPort
from tests.support.needs import module

IAM = {"security_protocol": "SASL_SSL", "sasl_mechanism": "AWS_MSK_IAM"}


@pytest.fixture(autouse=True)
def no_aws(monkeypatch, tmp_path):
    """botocore must not find the machine's own credentials, nor ask a metadata service for any."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.mark.parametrize(
    ("client", "options", "message"),
    [
        ("kafka-python", {"sasl_mechanism": "OAUTHBEARER"}, "--kafka-client confluent with .*token_endpoint_url"),
        ("confluent", {"sasl_mechanism": "OAUTHBEARER"}, "Add the Kafka option sasl_oauthbearer_token_endpoint_url"),
        ("kafka-python", IAM, r'pip install "\.\[aws\]"'),
        ("kafka-python", IAM | {"security_protocol": "SASL_PLAINTEXT"}, "security_protocol to SASL_SSL"),
        ("confluent", IAM, "--kafka-client kafka-python"),
        ("kafka-python", {"sasl_mechanism": "GSSAPI"}, "pip install gssapi"),
        ("kafka-python", {"sasl_mechanism": "SCRAM-SHA-512", "security_protocol": None}, "only with security_protocol"),
    ],
    indirect=["client"],
)
def test_a_mechanism_that_cannot_work_is_refused_with_its_remedy(client, options, message, closed_port, monkeypatch):
    for package in ("botocore", "gssapi"):
        monkeypatch.setitem(sys.modules, package, None)
    settings = ReadSettings(kafka={"security_protocol": "SASL_SSL", **options}, kafka_client=client)
    with pytest.raises(SettingsError, match=message):
        Topic.parse(f"kafka://127.0.0.1:{closed_port}/orders", settings).consumer()


def test_iam_says_before_connecting_what_it_lacks(closed_port, monkeypatch):
    monkeypatch.setattr(module("botocore.session", "aws").Session, "get_credentials", lambda _: None)
    topic = Topic.parse(f"kafka://127.0.0.1:{closed_port}/orders", ReadSettings(kafka=IAM))
    with pytest.raises(SettingsError, match="Set AWS_DEFAULT_REGION"):
        topic.consumer()
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    with pytest.raises(SettingsError, match="no AWS credentials"):
        topic.producer()
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv("AWS_PROFILE", "prod")
    with pytest.raises(SettingsError, match=r"profile \(prod\) could not be found"):
        topic.consumer()


@pytest.mark.servers
@pytest.mark.parametrize("client", ["kafka-python"])
def test_iam_reads_a_topic_with_the_signature_that_botocore_would_give(broker, opened, monkeypatch):
    module("botocore", "aws")
    from botocore.auth import SigV4QueryAuth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    for name, value in {"ACCESS_KEY_ID": "AKID", "SECRET_ACCESS_KEY": "made-up", "DEFAULT_REGION": "eu-west-1"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    broker.produce(topic := broker.create_topic(), numbered(0, 5))
    with IamPort(broker) as iam:
        source = opened(f"kafka://127.0.0.1:{iam.port}/{topic}", kafka=IAM | {"ssl_cafile": broker.certificate})
        assert read(source).numbers == list(range(5))
        source.close()
    login = iam.logins[0]
    signer = SigV4QueryAuth(Credentials("AKID", "made-up"), "kafka-cluster", "eu-west-1", expires=900)
    request = AWSRequest("GET", "https://127.0.0.1/", params={"Action": "kafka-cluster:Connect"})
    request.context["timestamp"] = login["x-amz-date"]
    signer._modify_request_before_signing(request)
    signed = signer.string_to_sign(request, signer.canonical_request(request))
    assert login["x-amz-signature"] == signer.signature(signed, request)
