"""Text without a model: hashed character n-grams (Weinberger et al., 2009)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdrift.core.ports import State
from streamdrift.encoders.stages import Array, Step, squared_norms
from streamdrift.kernels import compiled
from streamdrift.kernels.ngrams import add_ngrams

_CHARACTERS = 1000
_LENGTHS = (3, 5)
TEXTS_AT_ONCE = 2048
_WIDTH = 512
BUCKET_BITS = 18
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(eq=False)
class Ngrams(Step):
    """A unit vector of the 3- and 5-grams in a text's first 1,000 characters, in which rare ones weigh more.

    Its score is how rare they are on average. `counts` holds how often training met each hash bucket.
    """

    counts: Array
    scores = 1

    def __post_init__(self) -> None:
        self._rarity = np.log((self.counts.max() + 2.0) / (self.counts + 1.0))

    @classmethod
    def fit(cls, texts: pa.Array) -> "Ngrams":
        counts = np.zeros(2**BUCKET_BITS, np.int64)
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            for _, buckets in _hashed(texts[start : start + TEXTS_AT_ONCE]):
                counts += np.bincount(buckets, minlength=len(counts))
        return cls(counts.clip(max=2**16 - 1).astype(np.uint16))

    def __call__(self, rows: pa.Array) -> Array:
        vectors, mean_rarity = self.sums(rows)
        vectors /= np.sqrt(squared_norms(vectors)).clip(1e-9)[:, None]
        return np.hstack([vectors, mean_rarity[:, None]], dtype=np.float32)

    def sums(self, rows: pa.Array) -> tuple[Array, Array]:
        """The signed rarities of each text's n-grams, folded to a vector, and their mean."""
        if library := compiled():
            characters, sizes = characters_of(rows)
            return add_ngrams(library, characters, sizes, _LENGTHS, int(MULTIPLIER), self._rarity, BUCKET_BITS, _WIDTH)
        count = len(rows)
        owners, buckets = map(np.concatenate, zip(*_hashed(rows), strict=True))
        rarity = self._rarity[buckets]
        signed = np.where(buckets & _WIDTH, rarity, -rarity)
        # Without any n-gram, bincount gives integers.
        sums = np.bincount(owners * _WIDTH + buckets % _WIDTH, signed, count * _WIDTH).astype(np.float64, copy=False)
        mean_rarity = np.bincount(owners, rarity, count) / np.bincount(owners, minlength=count).clip(1)
        return sums.reshape(count, _WIDTH), mean_rarity

    def describe(self) -> str:
        return "hashed character n-grams and their rarity"

    def state(self) -> State:
        return {"stage": "ngrams", "counts": self.counts}


def has_ngrams(steps: Iterable[Step]) -> bool:
    """Whether these steps read text without a model."""
    return any(isinstance(step, Ngrams) for step in steps)


def holders(texts: pa.Array) -> Iterator[Any]:
    """For each length of n-gram, a sparse (hash buckets, texts) with a one where the text has such an n-gram."""
    from scipy.sparse import csr_array, vstack

    def held(some: pa.Array) -> Iterator[Any]:
        for places in _hashed(some):
            marks = np.ones(len(places[0]), np.bool_), tuple(each.astype(np.int32) for each in places)
            yield csr_array(marks, (len(some), 2**BUCKET_BITS))

    parts = (held(texts[start : start + TEXTS_AT_ONCE]) for start in range(0, len(texts), TEXTS_AT_ONCE))
    for blocks in zip(*map(list, parts), strict=True):
        yield vstack(blocks).T.tocsr().astype(np.float32)


def characters_of(texts: pa.Array) -> tuple[Array, Array]:
    """The code points that are read, in lower case and with a space around each text, and how many each text has."""
    lowered = pc.utf8_lower(pc.utf8_slice_codeunits(texts.cast(pa.large_string()).fill_null(""), 0, _CHARACTERS))
    space, nothing = pa.scalar(" ", pa.large_string()), pa.scalar("", pa.large_string())
    padded = pc.binary_join_element_wise(space, lowered, space, nothing)
    offsets = np.frombuffer(padded.buffers()[1], np.int64, len(padded) + 1, 8 * padded.offset)
    content = padded.buffers()[2][offsets[0] : offsets[-1]].to_pybytes().decode()
    characters = np.frombuffer(content.encode("utf-32-le"), np.uint32)
    return characters, pc.utf8_length(padded).to_numpy()


def _hashed(texts: pa.Array) -> Iterator[tuple[Array, Array]]:
    """For each length of n-gram, the row and the bucket of every one."""
    characters, sizes = characters_of(texts)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    hashes = np.zeros(len(characters), np.uint64)
    for length in range(1, max(_LENGTHS) + 1):
        last = characters[length - 1 :]
        hashes = (hashes[: len(last)] + last + np.uint64(1)) * MULTIPLIER
        if length in _LENGTHS:
            within = owners[: len(last)] == owners[length - 1 :]
            yield owners[: len(last)][within], (hashes[within] >> np.uint64(64 - BUCKET_BITS)).astype(np.intp)
