from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamdrift.core.spans import SECOND
from streamdrift.panes.local_time import utc_offsets


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Africa/Casablanca", "Pacific/Apia"])
def test_each_time_has_the_offset_that_its_zone_gives_it(zone):
    seconds = np.random.default_rng(0).permutation(np.arange(1_314_000_000, 1_347_000_000, 3600))
    expected = [datetime.fromtimestamp(each, ZoneInfo(zone)).utcoffset().total_seconds() for each in seconds.tolist()]
    assert len(set(expected)) > 1
    assert (utc_offsets(seconds * SECOND, zone) / SECOND).tolist() == expected
    assert len(utc_offsets(seconds[:0], zone)) == 0
