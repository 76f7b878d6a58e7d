"""Random and damaged JSON through the kernel and through Python, under AddressSanitizer and UBSan.

python -m tests.kernels.fuzz [--rounds 2000] [--seed 0]

It needs GCC and Linux. The tests run a few of the same rounds without the sanitizers.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from streamdrift_connectors.codecs import json as codec
from streamdrift_connectors.codecs.base import TooManyCells
from streamdrift_connectors.files.json_syntax import parted_line

from streamdrift.kernels.build import FOLDER, file_name
from streamdrift.kernels.library import Library
from streamdrift.kernels.objects import Tree
from streamdrift.settings.values import Limits

# The sanitizer has to find the function that throws an exception of C++ before Arrow is loaded.
_RUNTIMES = ("libasan.so", "libstdc++.so")
_SANITIZE = ("-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
# The copy for AVX-512 has the same source as that for AVX2.
_COPIES = {"portable": (), "avx2": ("-march=native",)}
DAMAGED_A_ROUND = 300
KEYS = [*"abc", "", " a", "a.b", "é", r"\u00e9", r"\"", r"\u0000", "exactly8", "k" * 59, "k" * 61, "k" * 130]
LETTERS = [*"ab ,:{}]é€😀\x7f", r"\"", r"\\", r"\/", r"\n", r"\b", "x" * 15]
LETTERS += [r"\u0041", r"\u00E9", r"\u20ac", r"\ud83d\ude00", r"\u0000"]
RARE = [
    *("NaN", "Infinity", "-Infinity", "1e999", "-0", "-0.0", "0e0", "5e-324", "2e-324", "0." + "1" * 70),
    *("1.7976931348623157e308", "1.7976931348623159e308"),
    *(str(sign * 2**power + step) for sign in (1, -1) for power in (53, 63, 64) for step in (-1, 0, 1)),
    *(r'"\ud800"', r'"\udc00x"', r'"\ud800\u0041"', r'"é\ud800"', r'"\ud800\ud800\udc00"', '"\t"'),
]
DAMAGE = [
    *(bytes([byte]) for byte in b'\0\n\r\t\x0b\x1a\x1e "\\/,:{}[]-+.eE019nNtfu\x80\xbf\xc0\xc2\xe0\xed\xf0\xf4\xff'),
    *(
        b"\xed\xa0\x80",
        b"\xe0\x9f\xbf",
        b"\xf0\x8f\xbf\xbf",
        b"\xf4\x90\x80\x80",
        b"\xef\xbb\xbf",
        b"//",
        b"}{",
        b"\\u",
    ),
]


def digits(rng):
    return str(rng.randrange(10 ** rng.choice([1, 2, 3, 4, 6, 7, 8, 9, 15, 17])))


def scalar(rng, kind):
    sign = rng.choice(["", "", "-"])
    if kind == "int":
        return sign + digits(rng)
    if kind == "float":
        exponent = f"{rng.choice(['e', 'E+', 'e-'])}{rng.randrange(40)}" if rng.random() < 0.2 else ""
        return f"{sign}{digits(rng)}.{digits(rng).zfill(rng.randrange(4))}{exponent}"
    if kind == "number":
        return scalar(rng, rng.choice(["int", "float"]))
    if kind == "text":
        return f'"{"".join(rng.choices(LETTERS[: rng.choice([3, 99])], k=rng.choice([0, 1, 3, 16, 40])))}"'
    return rng.choice(["true", "false"])


def shape(rng, depth):
    """A kind of scalar, a list of one shape, or a shape for each key."""
    if depth and (chance := rng.random()) < 0.45:
        return members(rng, depth - 1) if chance < 0.25 else [shape(rng, depth - 1)]
    return rng.choice(["int", "float", "number", "text", "flag"])


def members(rng, depth):
    return {key: shape(rng, depth) for key in rng.sample(KEYS, rng.randrange(6))}


def written(rng, form, oddity, gaps, whole=False):
    """JSON of that shape. Each value departs from it with the chance `oddity`."""
    if not whole and rng.random() < 0.1:
        return "null"
    if not whole and rng.random() < oddity:
        return rng.choice(RARE) if rng.random() < 0.5 else written(rng, shape(rng, 2), oddity, gaps)
    if isinstance(form, str):
        return scalar(rng, form)
    if isinstance(form, list):
        brackets, parts = "[]", [written(rng, form[0], oddity, gaps) for _ in range(rng.choice([0, 1, 2, 5]))]
    else:
        keys = [key for key in form if rng.random() < 0.9]
        keys = rng.choices(keys, k=len(keys)) if keys and rng.random() < oddity else keys
        pairs = (f'"{key}"{rng.choice(gaps)}:{rng.choice(gaps)}{written(rng, form[key], oddity, gaps)}' for key in keys)
        brackets, parts = "{}", list(pairs)
    spaced = (rng.choice(gaps) + part + rng.choice(gaps) for part in parts)
    return brackets[0] + (",".join(spaced) or rng.choice(gaps)) + brackets[1]


def damaged(rng, message):
    if rng.random() < 0.2:
        return message[: rng.randrange(len(message))]
    edited = bytearray(message)
    for _ in range(rng.randint(1, 2)):
        place = rng.randrange(len(edited) + 1)
        edited[place : place + rng.randrange(3)] = rng.choice([b"", *DAMAGE])
    return bytes(edited)


def batch(rng, damage):
    form, oddity = members(rng, 3), rng.choice([0, 0.01, 0.1])
    gaps = rng.choice([[""], [""], [" "], ["", " ", "\t"], ["", "", "\r\n", " " * 70]])
    sound = (written(rng, form, oddity, gaps, whole=True).encode() for _ in range(rng.choice([1, 3, 16, 17, 80])))
    return [damaged(rng, message) if rng.random() < damage else message for message in sound]


def seen(decode):
    """All that a caller gets. As text, NaN equals itself and 0.0 is not -0.0."""
    try:
        decoded = decode()
    except TooManyCells:
        return None
    decoded.table.validate(full=True)
    return decoded.table.schema, repr(decoded.table.to_pydict()), decoded.records, decoded.failures, decoded.notices


def check(library, messages, limits=Limits(), ending=b"\n"):
    """The kernel's result is that of Python, for messages and for lines."""
    with mock.patch.object(codec, "compiled", return_value=library):
        decoder = codec.JsonDecoder(limits)
    block = ending.join(messages)
    for decode in (lambda: decoder.decode(messages), lambda: decoder.decode_lines(block, parted_line)):
        with mock.patch.object(decoder, "_by_kernel", return_value=None):
            expected = seen(decode)
        with mock.patch.object(codec, "_FEW", 0):
            assert seen(decode) == expected, messages


def declined(library, messages):
    with Tree(library, None, None, None, 2**24) as tree:
        return list(tree.add_messages(messages))


def check_damaged(library, rng):
    """Python is slow to refuse a message, so of many damaged ones it only reads those that the kernel takes."""
    messages = [damaged(rng, message) for message in rng.choices(batch(rng, damage=0), k=DAMAGED_A_ROUND)]
    with Tree(library, None, None, None, 2**24) as tree:
        for message in messages[:50]:
            list(tree.add_lines(message, codec.RECORD_LINE))
        list(tree.add_lines(b"\n".join(messages), codec.RECORD_LINE))
    refused = set(declined(library, messages))
    check(library, [message for message in messages if message not in refused])


def run(library, seeds):
    for seed in seeds:
        rng = random.Random(seed)
        tight = Limits(record_bytes=rng.randrange(400), nesting=rng.randint(1, 4), columns=rng.randint(1, 20))
        limits = rng.choices([Limits(), Limits(None, None, None), tight], [6, 1, 2])[0]
        try:
            ending = rng.choice([b"\n", b"\n", b"\r\n", b"\r", b" \n\n"])
            check(library, batch(rng, rng.choice([0, 0.1])), limits, ending)
            check_damaged(library, rng)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--built", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.built:
        for place, copy in enumerate(_COPIES):
            run(Library(copy, options.built), range(options.seed + place, options.seed + options.rounds, len(_COPIES)))
        print(f"All {options.rounds:,} rounds agree.")
        return
    runtimes = (subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True) for name in _RUNTIMES)
    # With their own allocators, Python and Arrow would hide where a buffer ends. Neither frees everything at exit.
    checked = {"PYTHONMALLOC": "malloc", "ARROW_DEFAULT_MEMORY_POOL": "system", "ASAN_OPTIONS": "detect_leaks=0"}
    environment = os.environ | checked | {"LD_PRELOAD": " ".join(map(str.strip, runtimes))}
    with tempfile.TemporaryDirectory() as folder:
        for copy, flags in _COPIES.items():
            sources, library = (FOLDER / "objects.c", FOLDER / "nodes.c"), Path(folder, file_name(copy))
            subprocess.run(["gcc", "-O2", "-shared", "-fPIC", *_SANITIZE, *flags, *sources, "-o", library], check=True)
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--built", folder]
        sys.exit(subprocess.run(command, env=environment).returncode)


if __name__ == "__main__":
    main()
