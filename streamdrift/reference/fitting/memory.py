"""Handing freed memory back to the system."""

import ctypes
import sys

import pyarrow as pa


def give_back() -> None:
    """Arrow and malloc each keep what was freed for themselves, so the peaks of two steps would add up."""
    pa.default_memory_pool().release_unused()
    # Only glibc has it, or needs it.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
