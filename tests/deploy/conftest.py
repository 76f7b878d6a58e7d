import pytest

from tests.support.alerting import Alerting
from tests.support.kafka import kafka_broker  # noqa: F401


@pytest.fixture
def alerting(tmp_path):
    with Alerting(tmp_path) as servers:
        yield servers
