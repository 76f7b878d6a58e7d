"""Which rare words a text holds. A new topic often brings a word that a stream can count."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.encoders.ngrams import BUCKET_BITS, MULTIPLIER, TEXTS_AT_ONCE, characters_of
from streamdrift.encoders.stages import Array, Stage

# Twice as many cells see little more, and each costs a sum in every pane.
_CELLS = 1024
# A commoner word would hide the rare ones that share its cell.
_RARE = 1 / 200


@dataclass(eq=False)
class Words(Stage):
    """Marks, for each text, the cells into which its rare words are hashed. `common` lists the buckets of the others.

    In the vector of a text's n-grams, one word is lost among the rest.
    """

    common: Array

    def __post_init__(self) -> None:
        self._rare = np.ones(2**BUCKET_BITS, np.bool_)
        self._rare[self.common] = False

    @classmethod
    def fit(cls, texts: pa.Array) -> "Words":
        found = (_words(texts[start : start + TEXTS_AT_ONCE]) for start in range(0, len(texts), TEXTS_AT_ONCE))
        distinct = [np.unique(owners << BUCKET_BITS | buckets) % 2**BUCKET_BITS for owners, buckets in found]
        return cls(np.flatnonzero(np.bincount(np.concatenate(distinct)) > _RARE * len(texts)))

    def __call__(self, texts: pa.Array) -> NDArray[np.bool_]:
        marks = np.zeros((len(texts), _CELLS), np.bool_)
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            owners, buckets = _words(texts[start : start + TEXTS_AT_ONCE])
            rare = self._rare[buckets]
            marks[start + owners[rare], buckets[rare] % _CELLS] = True
        return marks

    def describe(self) -> str:
        return "counts of rare words"

    def state(self) -> State:
        return {"stage": "words", "common": self.common}


def _words(texts: pa.Array) -> tuple[Array, Array]:
    """The row and the bucket of each run of letters. Numbers are left out, since most are new every time."""
    characters, sizes = characters_of(texts)
    letters = np.strings.isalpha(characters.view("<U1"))
    # Each text starts and ends with a space.
    starts, ends = (np.flatnonzero(letters[1:] != letters[:-1]) + 1).reshape(-1, 2).T
    places = np.flatnonzero(letters) - np.repeat(starts, ends - starts)
    powers = np.cumprod(np.full(places.max(initial=0) + 1, MULTIPLIER))
    hashes = np.add.reduceat(characters[letters] * powers[places], np.flatnonzero(places == 0)) * MULTIPLIER
    owners = np.repeat(np.arange(len(sizes)), np.diff(starts.searchsorted(np.cumsum(sizes)), prepend=0))
    return owners, (hashes >> np.uint64(64 - BUCKET_BITS)).astype(np.intp)
