"""Bytes that should be UTF-8 and may be Windows-1252."""

# Python's own table leaves five bytes undefined, which Windows reads as control characters.
_WINDOWS = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def as_utf8(data: bytes) -> bytes:
    """A line that is not valid UTF-8 is taken as Windows-1252, so the result does not depend on where a block ends."""
    if is_utf8(data):
        return data
    lines = data.splitlines(keepends=True)
    return b"".join(line if is_utf8(line) else line.decode("latin-1").translate(_WINDOWS).encode() for line in lines)
