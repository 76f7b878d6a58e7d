"""Bytes that should be UTF-8 and may be Windows-1252."""

import codecs

_WINDOWS = [bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256)]


def _read_as_windows(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return _WINDOWS[error.object[error.start]], error.start + 1


codecs.register_error("streamdrift.cp1252", _read_as_windows)


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def as_utf8(data: bytes) -> bytes:
    """Bytes that are not valid UTF-8 are taken as Windows-1252, so the result does not depend on where a block ends."""
    return data if is_utf8(data) else data.decode(errors="streamdrift.cp1252").encode()
