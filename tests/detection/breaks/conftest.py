import pytest

import streamdrift
from tests.support.shop import REFERENCE_DAYS, shop


@pytest.fixture(scope="session")
def reference():
    return streamdrift.fit(shop(0, REFERENCE_DAYS), time="ts", hop="1h")


@pytest.fixture(scope="session")
def week():
    return shop(REFERENCE_DAYS, REFERENCE_DAYS + 5)
