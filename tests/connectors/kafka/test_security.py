import contextlib
import logging

import pytest
from streamdrift_connectors.kafka import source as kafka_source
from streamdrift_connectors.kafka.sinks import KafkaDeadLetters

from streamdrift.core.errors import InputError, ServiceError
from streamdrift.core.ports import Rejection
from streamdrift.settings.values import ReadSettings
from tests.connectors.kafka.reading import numbered, read
from tests.support.commands import until
from tests.support.kafka import PASSWORD, SCOPE, USER
from tests.support.tokens import TokenEndpoint, token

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


def guest(user):
    return login("SASL_PLAINTEXT", "PLAIN") | {"sasl_plain_username": user}


def test_read_and_describe_on_the_topic_are_enough_and_only_the_commit_names_the_group(broker, opened, caplog):
    broker.produce(topic := broker.create_topic(), numbered(0, 5))
    broker.allow("reader", "TOPIC", topic, "READ", "DESCRIBE")
    url = broker.url(topic, "SASL_PLAINTEXT")
    assert read(opened(url, kafka=guest("reader"))).numbers == list(range(5))
    source = opened(url, follow=True, start="earliest", group=topic, kafka=guest("reader"))
    read(source, 5)
    source.commit(source.position())
    read(source, done=lambda _: f'denies this user the use of group "{topic}"' in caplog.text)
    broker.produce(topic, numbered(5, 10))
    assert read(source, 5).numbers == list(range(5, 10))
    assert source.health().up
    assert "Trying again" not in caplog.text
    broker.allow("reader", "GROUP", topic, "READ")
    until(lambda: broker.committed(topic) == {topic: {0: 5}})


def test_a_user_who_may_not_read_the_topic_hears_so_until_it_is_granted(broker, opened, caplog, monkeypatch):
    monkeypatch.setattr(kafka_source, "_REFUSED_RETRY_SECONDS", 0.2)
    broker.produce(topic := broker.create_topic(), numbered(0, 5))
    url, denied = broker.url(topic, "SASL_PLAINTEXT"), f'denies this user reading topic "{topic}"'
    with pytest.raises(InputError, match=denied):
        opened(url, kafka=guest("reader"))
    broker.allow("reader", "TOPIC", topic, "DESCRIBE")
    with pytest.raises(InputError, match=denied):
        read(opened(url, kafka=guest("reader")))
    source = opened(url, follow=True, start="earliest", kafka=guest("reader"))
    read(source, done=lambda _: not source.health().up)
    assert denied in caplog.text
    broker.allow("reader", "TOPIC", topic, "READ")
    assert read(source, 5).numbers == list(range(5))
    assert source.health().up


def test_write_and_describe_on_the_topic_are_what_a_sink_needs_and_asks_for(broker, client):
    topic = broker.create_topic()
    settings = ReadSettings(kafka=QUICK | guest("writer"), kafka_client=client)
    with contextlib.closing(KafkaDeadLetters(broker.url(topic, "SASL_PLAINTEXT"), settings)) as letters:
        letters.write(Rejection("late", 0, 1))
        for operation in ("DESCRIBE", "WRITE"):
            with pytest.raises(InputError, match=f'topic "{topic}". Grant Describe and Write on the topic'):
                letters.flush()
            broker.allow("writer", "TOPIC", topic, operation)
        letters.flush()
    assert len(broker.consume(topic)) == 1


def oauth(endpoint, secret=PASSWORD, scope=SCOPE):
    given = {"token_endpoint_url": endpoint.url, "client_id": endpoint.user, "client_secret": secret, "scope": scope}
    options = {f"sasl_oauthbearer_{name}": value for name, value in given.items()}
    return QUICK | {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "OAUTHBEARER", **options}


@pytest.mark.parametrize("client", ["confluent"], indirect=True)
def test_oauthbearer_logs_in_with_client_credentials_and_renews_its_token(broker, opened):
    broker.produce(topic := broker.create_topic(), numbered(0, 5))
    broker.allow("service", "TOPIC", topic, "READ")
    broker.allow("service", "GROUP", topic, "READ")
    with TokenEndpoint("service", PASSWORD, seconds=3) as endpoint:
        url = broker.url(topic, "SASL_PLAINTEXT")
        source = opened(url, follow=True, start="earliest", group=topic, kafka=oauth(endpoint))
        assert read(source, 5).numbers == list(range(5))
        source.commit(source.position())
        until(lambda: broker.committed(topic) == {topic: {0: 5}})
        first = len(endpoint.issued)
        read(source, done=lambda _: len(endpoint.issued) >= 2 * first)
        broker.produce(topic, numbered(5, 10))
        assert read(source, 5).numbers == list(range(5, 10))
        source.close()


@pytest.mark.parametrize("client", ["confluent"], indirect=True)
@pytest.mark.parametrize(
    ("wrong", "message"),
    [({"secret": "wrong-4417"}, "no token.*client_secret"), ({"scope": "mail"}, "refused the login.*scope")],
)
def test_oauthbearer_says_whether_the_issuer_or_the_broker_refused(broker, opened, topic, wrong, message, caplog):
    with TokenEndpoint(USER, PASSWORD) as endpoint, pytest.raises(InputError, match=message) as raised:
        opened(broker.url(topic, "SASL_PLAINTEXT"), kafka=oauth(endpoint, **wrong))
    assert not any(each in f"{raised.value}{caplog.text}" for each in ("wrong-4417", PASSWORD, *endpoint.issued))


@pytest.mark.parametrize("client", ["kafka-python"])
def test_oauthbearer_takes_a_token_provider_from_python(broker, opened, topic):
    from kafka.net.sasl.oauth import AbstractTokenProvider

    provider = type("Provider", (AbstractTokenProvider,), {"token": lambda _: token(USER, SCOPE)})()
    kafka = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "OAUTHBEARER"}
    source = opened(broker.url(topic, "SASL_PLAINTEXT"), kafka=kafka | {"sasl_oauth_token_provider": provider})
    assert read(source).numbers == list(range(5))
