"""The effect of the default joint view of plain columns, when a minimum effect is to judge it."""

from collections.abc import Sequence
from dataclasses import replace

from streamdrift.comparison.findings import Finding
from streamdrift.comparison.pairs import pairs_finding, scalar_inputs
from streamdrift.core.results import SignalName
from streamdrift.schema import Frame, Schema

_DEFAULT = SignalName(None, "joint", "pca")


def held_to_columns(
    findings: Sequence[Finding], schema: Schema, samples: tuple[Frame, Frame], alpha: float, min_effect: float
) -> list[Finding]:
    """The findings, with the effect of the principal components no larger than the largest of a column or a pair.

    A component adds up small changes of many columns. Nobody chose its scale, and nobody could find so large a change
    in the records. A column counts only if it is unusual at `alpha` on its own, or else the size of an ordinary change
    would be lent to a slight one elsewhere.
    """
    fields = scalar_inputs(schema.fields)
    names = {field.name for field in fields}
    unusual = (each for each in findings if each.name.column in names and (each.pvalue or 0.0) <= alpha)
    largest = max((each.effect or 0.0 for each in unusual), default=0.0)

    def held(finding: Finding) -> Finding:
        if finding.name != _DEFAULT or finding.effect is None or finding.effect <= largest:
            return finding
        paired = pairs_finding(fields, *samples, min_effect).effect or 0.0
        return replace(finding, effect=min(finding.effect, max(largest, paired)))

    return list(map(held, findings))
