"""Who may answer: whoever has the token, or a pass that was given for it.

A browser keeps the pass and not the token, and its script sends it in a header. There is no cookie, so a request that
another site makes the browser send carries nothing.
"""

import hmac
import secrets
import time
from collections.abc import Callable

# Longer than a turn on call.
_PASS_SECONDS = 30 * 24 * 3600


class Access:
    """A pass is its time of expiry, signed with the token. So it outlives a restart, and ends with the token."""

    def __init__(self, token: str, clock: Callable[[], float] = time.time) -> None:
        self._token = token
        self._key = token.encode(errors="surrogateescape")
        self._blind = secrets.token_bytes()
        self._clock = clock

    def is_token(self, given: bytes) -> bool:
        # Digests are equally long, so the time taken does not give the token's length away either.
        return hmac.compare_digest(*(hmac.digest(self._blind, each, "sha256") for each in (given, self._key)))

    def new_pass(self) -> str:
        return self._signed(str(int(self._clock()) + _PASS_SECONDS))

    def is_pass(self, given: str) -> bool:
        expiry = given.partition(".")[0]
        return hmac.compare_digest(given.encode(), self._signed(expiry).encode()) and self._clock() < int(expiry)

    def found_in(self, value: object) -> bool:
        """Whether any text in this JSON value holds the token."""
        if isinstance(value, dict):
            value = [*value, *value.values()]
        if isinstance(value, list):
            return any(map(self.found_in, value))
        return isinstance(value, str) and self._token in value

    def _signed(self, expiry: str) -> str:
        return f"{expiry}.{hmac.digest(self._key, f'streamdrift pass {expiry}'.encode(), 'sha256').hex()}"
