"""Where a topic is and how to reach it, with secrets kept out of every message."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streamdrift.core.errors import InputError, ServiceError, StreamdriftError

_SECRET = re.compile(r"password|secret|token|jaas|key_pem|proxy|oauthbearer_config")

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

    def scrubbed(self, cause: object) -> str:
        text = " ".join(str(cause).split())
        for name, value in self.options.items():
            if _SECRET.search(name) and str(value).strip():
                text = text.replace(" ".join(str(value).split()), "***")
        return text

    def failure(self, cause: object) -> StreamdriftError:
        """The error for what a client library said, with the remedy that fits."""
        text = self.scrubbed(cause).rstrip(".")
        said = text.lower()
        if "authoriz" in said:
            return InputError(
                f"Kafka denies access to {self} ({text}). Grant this user the topic in the broker's ACLs."
            )
        if re.search(r"saslauthenticationfailed|authentication (failed|error)|unsupported ?sasl", said):
            return InputError(
                f"Kafka refused the login for {self} ({text}). "
                "Check sasl_mechanism, sasl_plain_username and sasl_plain_password."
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

    def missing(self) -> InputError:
        return InputError(f'There is no topic "{self.name}" on {",".join(self.servers)}. Check its name, or create it.')
