"""The hop and the windows: the user's, or chosen from the reference."""

import math
from collections.abc import Sequence

from streamdrift.core.errors import SettingsError
from streamdrift.core.spans import DAY, HOUR, MINUTE, SECOND, Span

_TIMES = (
    *(step * SECOND // 1000 for step in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    *(step * unit for unit in (SECOND, MINUTE) for step in (1, 2, 5, 10, 15, 30)),
    *(step * HOUR for step in (1, 2, 3, 6, 12)),
    *(step * DAY for step in (1, 7, 28, 91, 364)),
)
_ROWS = tuple(int(step * 10**power) for power in range(1, 12) for step in (1, 2.5, 5))

# Calibration goes through every pane of the reference many times, so panes times their width is bounded.
PANE_VALUES = 24_000_000
_MOST_PANES = 6000
_LONGEST_PANES = 256
_USER_PANES = 10_000


def choose_hop(
    hop: Span | None, windows: Sequence[Span], rows: int, duration: int | None, width: int, *, segments: bool = False
) -> Span:
    """`duration` is the reference's, or None without event time, and `width` is the length of a pane's sums.

    With `segments`, a tick's number shares 64 bits with a segment's key, and so a hop in time is a second or more.
    """
    given = [*([hop] if hop else []), *windows]
    if len({span.timed for span in given}) > 1:
        raise SettingsError("--hop and --window mix times and rows. Give all of them in one or the other.")
    if given and given[0].timed and duration is None:
        raise SettingsError(f"A length of {given[0]} needs event time. Name it with --time, or count rows: 500rows.")
    shortest = SECOND if segments else 0
    if given and given[0].timed and (longest := hop.size if hop else math.gcd(*(w.size for w in windows))) < shortest:
        raise SettingsError(
            f"--segment needs a hop of a second or more, and this one is {Span(longest, True)}. Give --hop and "
            "--window in whole seconds, or count rows: 500rows."
        )
    if hop:
        return hop
    panes = min(_MOST_PANES, max(200, PANE_VALUES // width))
    timed = given[0].timed if given else bool(duration)
    if timed:
        assert duration is not None
        gap = duration / rows
        # Under an hour a pane should hold a test's worth of rows. Beyond it, a prompt answer matters more.
        least = max(min(24 * gap, max(HOUR, 3.5 * gap)), duration / panes, min(MINUTE, duration / 256), shortest)
        size = next((size for size in _TIMES if size >= least), _TIMES[-1])
    else:
        least = max(min(rows / 256, 1000), min(25, rows / 32), rows / panes)
        size = next(size for size in _ROWS if size >= least)
    if not windows:
        return Span(size, timed)
    common = math.gcd(*(window.size for window in windows))
    size = max(size, max(window.size for window in windows) // _LONGEST_PANES)
    round_sizes = (step for step in (_TIMES if timed else _ROWS) if step >= size and common % step == 0)
    return Span(next(round_sizes, common), timed)


def choose_windows(hop: Span, windows: Sequence[Span], panes: int) -> tuple[int, ...]:
    """Window lengths in panes, for a reference of `panes`. By default they double up to a seventh of the reference."""
    for window in windows:
        if window.size % hop.size:
            raise SettingsError(f"The window {window} is not a whole number of hops of {hop}. Change one of them.")
        if window.size // hop.size > _USER_PANES:
            raise SettingsError(f"The window {window} is over {_USER_PANES:,} hops of {hop}. Give a longer --hop.")
    if windows:
        return tuple(sorted({window.size // hop.size for window in windows}))
    longest = min(_LONGEST_PANES, max(panes // 7, min(4, panes)))
    doubling = [2**power for power in range(longest.bit_length())]
    if not hop.timed or DAY % hop.size or (day := DAY // hop.size) > longest:
        return tuple(doubling)
    # Whole days always hold the same hours, so what the seasons miss cancels in them.
    return (
        *(panes for panes in doubling if 4 * panes < 3 * day),
        *(day * days for days in doubling if day * days <= longest),
    )
