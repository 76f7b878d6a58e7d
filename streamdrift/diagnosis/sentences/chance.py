"""Which of many shares have moved beyond chance and by enough to matter, and what each is to be quoted against."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, xlogy

from streamdrift.core.results import Signal
from streamdrift.detection.drift.deviations import Deviations, adjusted
from streamdrift.detection.drift.rules import DEFAULT_MIN_EFFECT
from streamdrift.diagnosis.sentences.periods import Period, Shares
from streamdrift.diagnosis.sentences.variation import Independent
from streamdrift.diagnosis.wording import about, percents

# The chance that a sentence picks out anything that has not moved.
ALPHA = 0.01
# A usual figure is quoted only if it puts the change within this part of what was tested.
FAIR = 1 / 3
# Up to so many records, a share is given as a count.
_FEW = 20


class Change(NamedTuple):
    """Such as "median 12" and "7 in the reference". Without a `usual`, no figure would be a fair comparison.

    If `now` names a level or quotes a text, `nameless` must say the same without it.
    """

    now: str
    usual: str = ""
    nameless: str = ""


@dataclass(frozen=True)
class Contrast:
    """`now` and what it is compared with. `in_season` is the part of `usual` that has the same hours."""

    now: Period
    usual: Period
    in_season: Period | None = None
    variation: Independent = field(default_factory=Independent)

    @property
    def usuals(self) -> list[Period]:
        """The plainest first, and the fairest last."""
        return [self.usual, self.in_season] if self.in_season else [self.usual]

    def critical(self, tries: int) -> float:
        """The normal score that the largest of so many passes with a chance of `ALPHA` at most: Bonferroni's bound."""
        return float(-ndtri(ALPHA / 2 / max(tries, 1) / self.variation.periods_tried))


class Moves:
    """The shares that `ask` takes from each period of a contrast, which are `tries` chances to find a change.

    Each gets a G-test with Yates's correction. Records are not independent, so the more cautious of two scores counts:
    that with Rao and Scott's (1992) correction, and that under a random effect for the period.

    `angle` is Cohen's h, with the sign of the change. `real` marks those that passed and are large enough to matter.
    `visible` asks only that sampling alone does not explain a move, which is enough for a figure that was not picked.
    `dominant` marks one that holds more of the evidence than all the others together.
    """

    def __init__(self, contrast: Contrast, signal: Signal, ask: Callable[[Period], Shares], tries: int = 0) -> None:
        self._periods = contrast.usuals
        self.now, self.usuals = ask(contrast.now), [ask(period) for period in self._periods]
        overall, fairest = self.usuals[0], self.usuals[-1]
        known = contrast.variation.of_shares(signal, self.now.places)
        # What the whole reference never holds, it does not hold at these hours either.
        choices = [(overall.share == 0) | (overall.share == 1), ~np.isnan(known.share) & overall.exact]
        self.expected = np.select(choices, [overall.share, known.share], fairest.share)
        among = np.select(choices, [overall.among, known.among], fairest.among)
        found = _deviations(self.now.share, self.now.among, self.expected, among)
        z = np.minimum(found.z / np.sqrt(known.design_effect), adjusted(found, known.between, known.usual_rows))
        self.angle = 2 * (np.arcsin(np.sqrt(self.now.share)) - np.arcsin(np.sqrt(self.expected)))
        # As for a signal: the least effect, which is half of h, or else odds that doubled or halved.
        matters = (np.abs(self.angle) >= 2 * DEFAULT_MIN_EFFECT) | (np.abs(found.size) >= np.log(2))
        critical = contrast.critical(tries or len(z))
        self.real = matters & (z >= critical)
        self.dominant = matters & (found.z >= critical) & (found.z**2 > (found.z**2).sum() / 2)
        self.visible = matters & (found.z >= -ndtri(ALPHA / 2))
        if signal.kind == "stuck":
            # The signal is the evidence for a value that most records hold, and there can be only one.
            self.real = (self.real | (matters & (self.now.share > 0.5))) & (self.angle > 0)

    def quoted(self, chosen: Sequence[int]) -> tuple[Period, Shares] | None:
        """The plainest usual period whose figures are a fair account of these changes, if there is one."""
        for period, usual in zip(self._periods, self.usuals, strict=True):
            fair = np.abs(usual.share - self.expected) <= FAIR * np.abs(self.now.share - self.expected)
            if (fair & (usual.among > 0))[list(chosen)].all():
                return period, usual
        return None

    def change(self, named: dict[int, str], of: str, *, complement: bool = False, nameless: str = "") -> Change:
        """Such as "DL in 0% and UA in 90% of values", from the name of each share. `complement` gives the rest.

        `nameless` stands for a name that is a record's value.
        """
        quoted, parts, usuals = self.quoted(list(named)), [], []
        for at in named:
            shares = self.now.share[at], quoted[1].share[at] if quoted else self.expected[at]
            new, old = (1 - share if complement else share for share in shares)
            (figure, usual), among = percents(new, old), self.now.among[at]
            if self.now.exact[at] and among <= _FEW:
                figure, of = f"{new * among:.0f} of {among:.0f}", of.removeprefix("of ")
            parts.append(about(figure, self.now.exact[at]))
            usuals.append(about(usual, bool(quoted and quoted[1].exact[at])))
        now, bare = (
            f"{' and '.join(map('{} in {}'.format, names, parts))} {of}"
            for names in (named.values(), [nameless, *["another"] * len(named)])
        )
        return Change(now, f"{' and '.join(usuals)} {quoted[0].name}" if quoted else "", bare if nameless else "")


def _deviations(
    new: NDArray[np.float64], n: NDArray[np.float64], old: NDArray[np.float64], m: NDArray[np.float64]
) -> Deviations:
    """The log odds ratio of each 2 by 2 table, with half a record added in proportion, and the root of its G."""
    n, m = np.maximum(n, 1e-9), np.maximum(m, 1e-9)
    pooled = (new * n + old * m) / (n + m)
    surplus, cells = (new - pooled) * n, np.array([pooled * n, (1 - pooled) * n, pooled * m, (1 - pooled) * m])
    surplus -= np.clip(surplus, -0.5, 0.5)
    seen = np.maximum(cells + np.array([surplus, -surplus, -surplus, surplus]), 0)
    g = 2 * xlogy(seen, seen / np.maximum(cells, 1e-300)).sum(axis=0)
    size = np.log((new * n + 0.5) / ((1 - new) * n + 0.5) * ((1 - old) * n + 0.5) / (old * n + 0.5))
    return Deviations(size, np.sqrt(np.maximum(g, 0)), n, size)
