"""Whether a shift hurts the model: estimates without labels, measurements with them, and a verdict."""

from streamdrift.harm.baseline import Baseline
from streamdrift.harm.findings import HARMFUL, LIKELY_BENIGN, UNKNOWN, Finding, decide
from streamdrift.harm.perturbation import stress_test

__all__ = ["HARMFUL", "LIKELY_BENIGN", "UNKNOWN", "Baseline", "Finding", "decide", "stress_test"]
