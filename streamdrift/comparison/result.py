"""What a comparison found."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from streamdrift.core.display import Shown
from streamdrift.core.results import Signal
from streamdrift.schema import Frame, Schema

if TYPE_CHECKING:
    from streamdrift.diagnosis.ranking import Ranking

_LISTED = 10


@dataclass(frozen=True, repr=False)
class Comparison(Shown):
    """`pvalue` is the smallest adjusted p-value of any signal, and `drift` says whether it is at most `alpha`.

    `rows` and `rejected` count the records of the first and the second sample. `signals` lists every signal, strongest
    first. `samples` holds a bounded draw from each side, without the values of private columns.
    """

    drift: bool
    pvalue: float
    alpha: float
    correction: str
    rows: tuple[int, int]
    rejected: tuple[int, int]
    signals: tuple[Signal, ...]
    notes: tuple[str, ...]
    schema: Schema = field(compare=False)
    samples: tuple[Frame, Frame] = field(compare=False)
    _explain: "Callable[[], Ranking | None]" = field(compare=False)

    @property
    def drifted(self) -> tuple[Signal, ...]:
        return tuple(each for each in self.signals if each.pvalue is not None and each.pvalue <= self.alpha)

    @property
    def left_out(self) -> Mapping[str, str]:
        """The columns of the first sample that were not compared, each with the reason."""
        return dict(self.schema.left_out)

    @property
    def explanation(self) -> "Ranking | None":
        """The most anomalous records of the second sample, or None if it is too small. The first use trains a model."""
        return self._explain()

    def to_dict(self) -> dict[str, Any]:
        return {
            "drift": self.drift,
            "pvalue": self.pvalue,
            "alpha": self.alpha,
            "correction": self.correction,
            "rows": list(self.rows),
            "rejected": list(self.rejected),
            "signals": [signal.to_dict() for signal in self.signals],
            "left_out": self.left_out,
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        verdict, drifted = "Drift" if self.drift else "No drift", self.drifted
        lines = [
            f"{verdict}: p = {self.pvalue:.2g} at alpha {self.alpha:g}, {self.rows[0]:,} and {self.rows[1]:,} rows"
        ]
        for each in drifted[:_LISTED]:
            lines.append(f"  {each.name}: p = {each.pvalue:.2g}, effect {each.effect:.2f}. {each.description or ''}")
        if len(drifted) > _LISTED:
            lines.append(f"  and {len(drifted) - _LISTED} more")
        return "\n".join(line.rstrip() for line in (*lines, self.schema.omissions(), *self.notes) if line)
