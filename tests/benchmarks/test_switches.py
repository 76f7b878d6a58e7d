"""The benchmarks switch corrections off by editing the source, which must still hold what they look for."""

import pytest

from benchmarks import break_switches, segments
from streamdrift import kernels


@pytest.mark.parametrize("switches", [break_switches.SWITCHES, segments.SWITCHES])
def test_every_switch_of_breaks_applies_and_reaches_the_code_that_runs(switches):
    for name in set(switches) - {"Nothing"}:
        with break_switches.without(name, switches):
            assert kernels.compiled() is None
