import logging

import pytest

from streamdrift.core.errors import InputError, ServiceError
from tests.connectors.kafka.reading import numbered, read
from tests.support.kafka import PASSWORD, USER

pytestmark = pytest.mark.servers

QUICK = {"bootstrap_timeout_ms": "2500"}


@pytest.fixture(scope="module")
def topic(kafka_broker):
    name = kafka_broker.create_topic()
    kafka_broker.produce(name, numbered(0, 5))
    return name


def login(protocol, mechanism, password=PASSWORD):
    names = ("security_protocol", "sasl_mechanism", "sasl_plain_username", "sasl_plain_password")
    return dict(zip(names, (protocol, mechanism, USER, password), strict=True))


@pytest.mark.parametrize(
    ("listener", "options"),
    [
        ("SSL", {"security_protocol": "SSL"}),
        ("SASL_PLAINTEXT", login("sasl_plaintext", "plain")),
        ("SASL_PLAINTEXT", login("SASL_PLAINTEXT", "SCRAM-SHA-256")),
        ("SASL_SSL", login("SASL_SSL", "SCRAM-SHA-512")),
        ("SASL_SSL", {"security.protocol": "SASL_SSL", "sasl.username": USER, "sasl.password": PASSWORD}),
    ],
)
def test_tls_and_sasl_reach_the_topic(broker, opened, topic, listener, options):
    kafka = {**options, "ssl_cafile": broker.certificate, "client_id": "mine", "fetch_min_bytes": "1"}
    assert read(opened(broker.url(topic, listener), kafka=kafka)).numbers == list(range(5))


def test_a_client_certificate_reaches_a_broker_that_asks_for_one(broker, opened, topic):
    files = {"ssl_cafile": broker.certificate, "ssl_certfile": broker.certificate, "ssl_keyfile": broker.key}
    source = opened(broker.url(topic, "MUTUAL"), kafka={"security_protocol": "SSL", **files})
    assert read(source).numbers == list(range(5))


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_a_wrong_password_is_explained_and_never_shown(broker, opened, topic, mechanism, caplog):
    caplog.set_level(logging.INFO)
    # The refusal races with the broker hanging up, and an attempt that sees only the latter counts as an outage.
    for _ in range(15):
        with pytest.raises((InputError, ServiceError)) as raised:
            opened(broker.url(topic, "SASL_PLAINTEXT"), kafka=QUICK | login("SASL_PLAINTEXT", mechanism, "wrong-4417"))
        if raised.type is InputError:
            break
    assert raised.match(r"refused the login.*sasl_plain_password")
    assert "wrong-4417" not in str(raised.value) + caplog.text


def test_an_unknown_authority_is_refused(broker, opened, topic):
    with pytest.raises(InputError, match=r"TLS with .* failed.*ssl_cafile"):
        opened(broker.url(topic, "SSL"), kafka=QUICK | {"security_protocol": "SSL"})


def test_plain_text_to_a_tls_port_points_at_the_protocol(broker, opened, topic):
    with pytest.raises(ServiceError, match="security_protocol PLAINTEXT"):
        opened(broker.url(topic, "SSL"), kafka=QUICK)
