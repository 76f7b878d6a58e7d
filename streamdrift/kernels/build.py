"""Compiling the kernels. Installing the package runs this file by itself, so it imports only the standard library."""

import hashlib
import os
import platform
import shlex
import subprocess
from pathlib import Path

FOLDER = Path(__file__).parent

# One copy for each instruction set, by the floats in its vectors, so that what is built here runs on other processors.
COPIES = {4: "portable", 8: "avx2", 16: "avx512"}
_TARGETS = {"portable": [], "avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mavx512dq", "-mfma"]}
# Both compilers fuse a product with a sum by default. With -ffp-contract=fast, Clang would ignore a pragma against it.
_FLAGS = ["-std=gnu11", "-O3", "-fno-math-errno", "-fPIC", "-shared"]


class BuildError(Exception):
    """There is no compiler, or it failed."""


def file_name(copy: str) -> str:
    """It holds a digest of the sources, so that a library left from other sources is never loaded."""
    sources = b"".join(path.read_bytes() for path in sorted(FOLDER.glob("*.[ch]")))
    return f"{copy}-{hashlib.sha256(sources).hexdigest()[:12]}.so"


def build(into: Path) -> list[Path]:
    """Compile with $CC, or else cc, in place of any libraries in that folder."""
    compiler, sources = shlex.split(os.environ.get("CC") or "cc"), sorted(map(str, FOLDER.glob("*.c")))
    built = []
    for copy in _TARGETS if platform.machine() in ("x86_64", "amd64") else ["portable"]:
        path = into / file_name(copy)
        # A process that has the library loaded must not see it half written.
        partial = path.with_suffix(f".{os.getpid()}.so")
        try:
            command = [*compiler, *_FLAGS, *_TARGETS[copy], *sources, "-o", str(partial), "-lm"]
            done = subprocess.run(command, capture_output=True, text=True)
        except OSError as error:
            raise BuildError(f"The C compiler {compiler[0]} cannot be run: {error.strerror}.") from error
        if done.returncode:
            raise BuildError(f"{compiler[0]} could not compile the kernels:\n{done.stderr[-2000:]}")
        built.append(partial.replace(path))
    for stale in set(into.glob("*.so")) - set(built):
        stale.unlink()
    return built
