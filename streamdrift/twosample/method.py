"""What a test declares about itself, so that `--test` can name it."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import Progress, no_progress
from streamdrift.twosample.evidence import Evidence

# A column's values, (rows,); an encoder's finite output, (rows, dimensions); or the rows at each level, (levels,).
Sample: TypeAlias = Literal["numbers", "vectors", "counts"]


@dataclass(frozen=True)
class Plan:
    """`tests` as named by the user, or none for all that suit a signal. The rest is offered to each test."""

    tests: Collection[str] = ()
    permutations: int = 1000
    seed: int = 0
    device: str | None = None
    progress: Progress = no_progress


@dataclass(frozen=True)
class Method:
    """`test` is called with two samples of a kind that it `takes`, and with the fields of `Plan` that it names.

    Larger samples are first cut to `most_rows` at random. `on_streams` says that a monitor has its own form of it.
    """

    title: str
    test: Callable[..., Evidence]
    takes: tuple[Sample, ...]
    most_rows: int | None = None
    on_streams: bool = False

    def run(self, first: NDArray[Any], second: NDArray[Any], plan: Plan) -> Evidence:
        rng, most = np.random.default_rng(plan.seed), self.most_rows
        samples = (x[rng.permutation(len(x))[:most]] if most and len(x) > most else x for x in (first, second))
        wanted = inspect.signature(self.test).parameters
        return self.test(*samples, **{name: value for name, value in vars(plan).items() if name in wanted})
