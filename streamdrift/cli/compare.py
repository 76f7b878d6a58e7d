"""`streamdrift compare`."""

import json
import logging
from typing import TYPE_CHECKING

from streamdrift.cli.command import Command, Request
from streamdrift.cli.summaries import say_signals
from streamdrift.cli.terminal import say, show_progress
from streamdrift.core.display import counted, listed, pvalue, with_reasons
from streamdrift.core.errors import SettingsError
from streamdrift.service.files import check_outputs, write_whole
from streamdrift.settings.table import ENCODING, FITTING, READING, names

if TYPE_CHECKING:
    from streamdrift.comparison import Comparison

logger = logging.getLogger(__name__)

_ALPHA = 0.05
_SIGNALS_SHOWN = 20


def run(request: Request) -> int:
    """Test whether two samples come from one distribution.

    A is the reference and B the current sample. The tests are exact, and take each sample's records as independent.
    The default --alpha is 0.05. For example:

    \b
      streamdrift compare train.csv today.csv --fail-on-drift
    """
    settings = request.settings()
    chosen, data = settings.run, request.arguments or settings.run.data
    if len(data) != 2:
        raise SettingsError(
            f"compare takes two samples, and got {len(data)}: streamdrift compare A B. "
            "Put a glob in quotes, so that it counts as one."
        )
    if data == ("-", "-"):
        raise SettingsError("Standard input can be only one of the two samples. Give a file for the other.")
    check_outputs({"--json": "-" if chosen.json else None, "--report": chosen.report}, [*data, request.config_path])
    from streamdrift_connectors import batches

    from streamdrift.comparison import compare_tables
    from streamdrift.service.reading import sources

    alpha, read = settings.decision.alpha or _ALPHA, sources.pinned(settings.read, settings.fit)
    first, second = (batches(sources.records([location], read, settings.fit)) for location in data)
    with show_progress() as progress:
        comparison = compare_tables(
            first,
            second,
            settings.fit,
            alpha=alpha,
            correction=chosen.correction,
            mute=settings.decision.mute or (),
            runtime=settings.runtime,
            progress=progress,
        )
        if chosen.report:
            from streamdrift.report import render_comparison

            progress("writing the report", 0, None)
            write_whole(chosen.report, render_comparison(comparison, (data[0], data[1])))
    for note in comparison.notes:
        logger.warning(note)
    if chosen.json:
        print(json.dumps(comparison.to_dict(), allow_nan=False))
    elif chosen.report != "-":
        _say(comparison, data, alpha)
    return int(chosen.fail_on_drift and comparison.drift)


def _say(comparison: "Comparison", data: tuple[str, ...], alpha: float) -> None:
    verdict, colour = ("Drift", "red") if comparison.drift else ("No drift found", "green")
    say(f"{verdict}: p {pvalue(comparison.pvalue)}, at alpha {alpha:g}.", fg=colour, bold=True)
    tested = [signal for signal in comparison.signals if signal.pvalue is not None]
    say_signals(comparison.drifted, _SIGNALS_SHOWN)
    sides = [
        f"{counted(rows, 'record')} of {name}" + (f" ({rejected:,} rejected)" if rejected else "")
        for name, rows, rejected in zip(data, comparison.rows, comparison.rejected, strict=True)
    ]
    say(f"Tested {counted(len(tested), 'signal')} on {' and '.join(sides)}.")
    if untested := [f"{each.name} ({each.reason})" for each in comparison.signals if each.pvalue is None]:
        say(f"Not tested: {listed(untested)}.")
    if comparison.left_out:
        say(f"Left out: {with_reasons(comparison.left_out)}.")


COMMAND = Command(
    "compare",
    run,
    "A B",
    {
        "Output": ("json", "report", "fail_on_drift", "name"),
        "Deciding": ("alpha", "correction", "mute"),
        "Reading": names(READING),
        "Testing": names(FITTING, ENCODING),
    },
)
