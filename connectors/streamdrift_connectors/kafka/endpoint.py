"""Where a topic is and how to reach it, with secrets kept out of every message."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streamdrift.core.errors import InputError, ServiceError, StreamdriftError

_SECRET = re.compile(r"password|secret|token|jaas|key_pem|proxy|oauthbearer_config|key_passphrase")
# Both clients wrap some of the broker's error codes in errors of their own, and keep only the name.
_DENIED = re.compile(r"(topic|group|cluster)[ _]?authorization[ _]?failed")
_REFUSED = re.compile(r"saslauthenticationfailed|authentication (failed|error)|unsupported ?sasl|kerberos database")
# The errors of RFC 6749, section 5.2. An issuer that is only down gives none of them.
_NO_GRANT = re.compile(r"invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type|access_denied")
_LOGIN_REMEDIES = {
    "OAUTHBEARER": "Check sasl_mechanism, and that the broker takes the token's issuer, audience and scope.",
    "AWS_MSK_IAM": "Check that this is the cluster's port for IAM, and that the role may kafka-cluster:Connect.",
    "GSSAPI": "Check sasl_mechanism, sasl_kerberos_service_name and the Kerberos ticket.",
}

# librdkafka's names for what kafka-python spells otherwise. Either spelling serves either client.
LIBRDKAFKA_NAMES = {
    "sasl_plain_username": "sasl.username",
    "sasl_plain_password": "sasl.password",
    "ssl_cafile": "ssl.ca.location",
    "ssl_certfile": "ssl.certificate.location",
    "ssl_keyfile": "ssl.key.location",
    "ssl_crlfile": "ssl.crl.location",
    "ssl_password": "ssl.key.password",
    "fetch_max_wait_ms": "fetch.wait.max.ms",
    "max_request_size": "message.max.bytes",
}


@dataclass(frozen=True)
class Endpoint:
    """`options` go to the client library, under kafka-python's names."""

    servers: tuple[str, ...]
    name: str
    client: str
    options: Mapping[str, Any] = field(repr=False)
    group: str | None
    connect_seconds: float

    def __str__(self) -> str:
        return f"kafka://{','.join(self.servers)}/{self.name}"

    @property
    def mechanism(self) -> str | None:
        """None without SASL."""
        return self.options["sasl_mechanism"] if self.options.get("security_protocol", "").startswith("SASL") else None

    def scrubbed(self, cause: object) -> str:
        text = " ".join(str(cause).split())
        for name, value in self.options.items():
            if _SECRET.search(name) and str(value).strip():
                text = text.replace(" ".join(str(value).split()), "***")
        return text

    def failure(self, cause: object, group: str | None = None, *, writing: bool = False) -> StreamdriftError:
        """The error for what a client library said, with the remedy that fits."""
        text = self.scrubbed(cause).rstrip(".")
        said = text.lower()
        if denied := _DENIED.search(said):
            return self._denied(denied[1], group, writing)
        if "acquire sasl oauthbearer token" in said:
            error = InputError if _NO_GRANT.search(said) else ServiceError
            return error(
                f"There is no token to log in to {self} with ({text}). Check sasl_oauthbearer_token_endpoint_url, "
                "sasl_oauthbearer_client_id and sasl_oauthbearer_client_secret."
            )
        if _REFUSED.search(said):
            usual = "Check sasl_mechanism, sasl_plain_username and sasl_plain_password."
            return InputError(
                f"Kafka refused the login for {self} ({text}). {_LOGIN_REMEDIES.get(self.mechanism or '', usual)}"
            )
        if "certificate" in said:
            return InputError(
                f"TLS with {self} failed ({text}). Point ssl_cafile at the authority that signed the broker's "
                "certificate, and give ssl_certfile and ssl_keyfile if the broker asks for one."
            )
        protocol = self.options.get("security_protocol", "PLAINTEXT")
        return ServiceError(
            f"Cannot reach {self} ({text}). Check that the broker is running there, that the addresses it advertises "
            f"can be reached from here, and that it expects security_protocol {protocol}."
        )

    def _denied(self, resource: str, group: str | None, writing: bool) -> InputError:
        needed = f"Describe and {'Write' if writing else 'Read'} on the topic"
        refused, remedy = {
            "topic": (f'{"writing to" if writing else "reading"} topic "{self.name}"', needed),
            "group": (
                f'the use of group "{group}"',
                "Read on the group, or name another with the Kafka option group_id",
            ),
            # Since Kafka 2.8, Write on any topic lets a user be an idempotent producer.
            "cluster": (
                f'a producer id from the cluster, which it needs to write to topic "{self.name}"',
                f"{needed}, and before Kafka 2.8 IdempotentWrite on the cluster",
            ),
        }[resource]
        return InputError(f"Kafka at {','.join(self.servers)} denies this user {refused}. Grant {remedy}.")

    def missing(self) -> InputError:
        return InputError(f'There is no topic "{self.name}" on {",".join(self.servers)}. Check its name, or create it.')
