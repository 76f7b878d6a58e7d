import pytest

import streamdrift
from tests.support.streams import stream


@pytest.fixture(scope="session")
def reference():
    return streamdrift.fit(stream(0, 21), time="ts", false_alarm_every="3000d")
