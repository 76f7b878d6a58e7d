import contextlib
import socket

import pytest
from streamdrift_connectors.kafka.source import KafkaSource

from streamdrift.settings.values import ReadSettings
from tests.support.kafka import kafka_broker  # noqa: F401
from tests.support.needs import module


@pytest.fixture
def broker(kafka_broker):  # noqa: F811
    yield kafka_broker
    # A test of an outage that fails must not take the others with it.
    kafka_broker.start()


@pytest.fixture
def closed_port():
    """A port that this test holds, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture(params=["kafka-python", "confluent"])
def client(request):
    if request.param == "confluent":
        module("confluent_kafka", "confluent")
    return request.param


@pytest.fixture
def opened(client):
    """Opens a source with each client, and closes it after the test."""
    with contextlib.ExitStack() as stack:

        def open_one(url, position=None, *, follow=False, start=None, group=None, **settings):
            source = KafkaSource(url, ReadSettings(kafka_client=client, **settings), follow, start, group)
            stack.callback(source.close)
            source.open(position)
            return source

        yield open_one
