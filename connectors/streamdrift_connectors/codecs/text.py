"""Bytes as text. chardet chooses the encoding."""

import codecs

from streamdrift.core.errors import SettingsError

# With more to choose from, ordinary Western text is taken for another script: see docs/benchmarks/inputs.md.
_CANDIDATES = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def chosen_encoding(name: str | None) -> str | None:
    """Python's own name for what --encoding says."""
    if name is None:
        return None
    try:
        "a".encode(name)
    except LookupError:
        advice = "Write a name such as utf-8, utf-16 or cp1252."
        raise SettingsError(f'"{name}" is not valid for --encoding. {advice}') from None
    return codecs.lookup(name).name.removesuffix("-sig")


def encoding_of(data: bytes) -> str | None:
    """None if the bytes do not look like text."""
    # Plain ASCII leaves nothing to choose, and most logs are spared the 0.2 s that chardet takes to load.
    if data.isascii() and b"\0" not in data:
        return "utf-8"
    import chardet

    return chardet.detect(data, max_bytes=len(data), include_encodings=_CANDIDATES, compat_names=False)["encoding"]


def as_text(data: bytes, encoding: str | None = None) -> tuple[str, str | None]:
    """The text, and what the user has to be told if its letters may be wrong."""
    # chardet expects the start of something longer, and would take a last à for half a letter of UTF-8.
    used = encoding or encoding_of(data + b"\n") or "cp1252"
    text = data.decode(used, "replace")
    if used == "cp1252" and encoding is None and not text.isascii():
        return text, "some text is not UTF-8 and was read as Windows-1252; if it is something else, give --encoding"
    if "\ufffd" in text and text != data.decode(used, "ignore"):
        return text, f"some bytes are not {used} and were replaced; check --encoding"
    return text, None
