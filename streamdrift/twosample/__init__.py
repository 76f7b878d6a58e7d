"""Two-sample tests on samples held whole. Each returns evidence; comparing it with a level is the caller's step.

Every test assumes that the records are independent. Nothing here imports `scipy.stats`, which is slow to load.
"""

from streamdrift.twosample.binomial import binomial_test
from streamdrift.twosample.bonferroni import bonferroni
from streamdrift.twosample.chi2 import chi2_test
from streamdrift.twosample.evidence import Evidence
from streamdrift.twosample.features import feature_test
from streamdrift.twosample.fisher import rate_test
from streamdrift.twosample.ks import ks_test
from streamdrift.twosample.mean import mean_test
from streamdrift.twosample.mmd import mmd_test
from streamdrift.twosample.tail import tail_test
from streamdrift.twosample.unseen import unseen_test

__all__ = [
    "Evidence",
    "binomial_test",
    "bonferroni",
    "chi2_test",
    "feature_test",
    "ks_test",
    "mean_test",
    "mmd_test",
    "rate_test",
    "tail_test",
    "unseen_test",
]
