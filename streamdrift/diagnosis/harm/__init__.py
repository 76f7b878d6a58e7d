"""Whether a shift hurts the model: estimates without labels, measurements with them, and a verdict."""

from streamdrift.diagnosis.harm.baseline import Baseline
from streamdrift.diagnosis.harm.findings import HARMFUL, LIKELY_BENIGN, UNKNOWN, Finding, decide
from streamdrift.diagnosis.harm.perturbation import stress_test

__all__ = ["HARMFUL", "LIKELY_BENIGN", "UNKNOWN", "Baseline", "Finding", "decide", "stress_test"]
