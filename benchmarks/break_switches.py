"""Each correction of the method of breaks, and the edit that switches it off. The product has no such switches."""

import inspect
import textwrap
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

from streamdrift import kernels
from streamdrift.detection.breaks import (
    bad_days,
    choice,
    clustering,
    faults,
    gathering,
    known,
    measures,
    past,
    scorer,
    settled,
    settling,
    steps,
    symptoms,
)

# Of the functions that are edited now, so that two switches can edit the same one.
_SOURCES = {}


@contextmanager
def _edited(function, *changes):
    function = getattr(function, "__func__", function)
    source, original = _SOURCES.get(function) or textwrap.dedent(inspect.getsource(function)), function.__code__
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        if source.count(old) != 1:
            raise LookupError(f"{function.__qualname__} has {old!r} {source.count(old)} times, and not once.")
        source = source.replace(old, new)
    compiled = compile(source, function.__qualname__, "exec").co_consts
    function.__code__ = next(each for each in compiled if getattr(each, "co_name", None) == function.__name__)
    try:
        with patch.dict(_SOURCES, {function: source}):
            yield
    finally:
        function.__code__ = original


def edit(function, *changes):
    """The function, with each piece of its source replaced by the text that follows it."""
    return [partial(_edited, function, *changes)]


def constant(module, **values):
    return [partial(patch.multiple, module, **values)]


def on_numpy(switches):
    """An edit does not reach the kernels, so they are off wherever there is one."""
    return {name: edits and edits + constant(kernels, compiled=lambda: None) for name, edits in switches.items()}


_levels, _band = bad_days.BadDays._return_levels, past.Past._band
SWITCHES = {
    "Nothing": [],
    "Return levels": edit(_levels, "= noise + inflation *", "= 0 *"),
    "Exponential tail": edit(_levels, "exponential = ", "exponential = 0 * "),
    "Highest peak of a few": constant(bad_days, _FEW_EPOCHS=0),
    "Peaks over threshold": edit(_levels, "peaks[-1] + mean_excess *", "0 *"),
    "Margin over the record": constant(bad_days, _RECORD_MARGIN=0),
    "Inflation for a short past": constant(bad_days, _MOST_INFLATION=1),
    "Inflation after settling": edit(
        scorer.Scorer.relearn, "self._bad_days.reset_exposure(probes, READY_TICKS * tested)", "pass"
    ),
    "Shrinkage of small windows": edit(steps.scan, "(steps.records + usual)", "steps.records"),
    "Narrow breaks as bad days": constant(faults, GROSS=0),
    "Exception for gross breaks": constant(faults, GROSS=float("inf")),
    "Gross by z too": edit(scorer.Scorer.cross, "design.natural[steps.probe]", "False"),
    "Exception for outages": edit(faults.Fault.was_a_bad_day, " or outage:", ":"),
    "Exception for level shifts": constant(faults, _LEVEL_SHIFT_TICKS=10**9),
    "Aim below the budget": constant(scorer, _AIM=1),
    "Weights of volume and copies": edit(scorer.Demands.rarity, "1 / _WHOLE_RECORD", "tests[0]"),
    "Overlap of windows": edit(scorer.least_z, "* WINDOWS[:, None]", "* np.ones((len(WINDOWS), 1))"),
    "Design effect of levels": constant(clustering, _LASTING=()),
    "Design effect of ticks": constant(clustering, _PASSING=()),
    "Pool of lone gaps": edit(clustering.Clustering.__init__, "design.measures == Measure.ALONE", "False"),
    "Two records": constant(steps, FEWEST_RECORDS=1e-9),
    "Ticks before a mean": constant(scorer, TICKS_OF_A_MEAN=1),
    "Least effect": constant(scorer, _LEAST_EFFECT=0),
    "Least change of volume": constant(scorer, LOSS=1, SURGE=1),
    "Busiest hour": edit(scorer.Scorer._large, "self.past.busiest()", "0"),
    "Weekdays": edit(_band, "np.fmin(daily, weekdays), np.fmax(daily, weekdays)", "daily.copy(), daily.copy()"),
    "Next hours": edit(_band, "int(self._calendar.slots > 1)", "0"),
    "Unknown hours": edit(_band, "np.where(np.isnan(daily),", "np.where(False,"),
    "Weekdays seen only in breaks": edit(_band, "self._mixed.any()", "False"),
    "First weekend": edit(_band, "& is_weekend(days)", "& False"),
    "Overall share": edit(_band, "design.shares & (below > 0)", "False"),
    "Overall mean of a young past": edit(_band, "axis=0) < 7", "axis=0) < 0"),
    "Design effect in the prior": edit(past.Past.band, "_prior * clustering", "_prior"),
    "Local residual": edit(steps.beyond_band, "sign * (before[0] - before[2])", "0"),
    "Local level": edit(steps.beyond_band, "sign * (before[0] - edge * before[1])", "0"),
    "Long context": edit(steps.beyond_band, "start - LONGEST * 4 * width", "start - length"),
    "Short context": edit(steps.beyond_band, "start - length", "start - LONGEST * 4 * width"),
    "Tolerance of onsets": edit(faults.began_together, "max(one[1], other[1]) // 2", "1"),
    "Tick before the onset": edit(gathering.gather, "fault.onset) - 1)", "fault.onset))"),
    "Later steps": edit(gathering.gather, "if fault and not fault.began_with", "if False and not fault.began_with"),
    "News": constant(gathering, _NEWS=()),
    "Leading probes": constant(faults, _LEADING=0),
    "Most symptoms": constant(faults, _MOST_SYMPTOMS=10**9),
    "Sound records": constant(symptoms, _SOUND_RECORDS=0),
    "Quiet ticks": constant(symptoms, _LEAST_QUIET=1, _MOST_QUIET=1),
    "Quiet as long as the window": constant(symptoms, _MOST_QUIET=3),
    "Shewhart's limit": edit(symptoms.update_cusums, "of_now > -_RECOVERY", "True"),
    "Usual meets the fault": edit(symptoms.update_cusums, "np.inf if not count", "np.inf if False"),
    "Local shift in recovery": edit(symptoms.locate, "Symptom(probe, side, shift,", "Symptom(probe, side, 0.0,"),
    "End of a settled fault": edit(settling.Settling.undone, "reversed(self.settled)", "()"),
    "End of settled volume": edit(settled.Settled.undone, "design.counts[self.probe]", "False"),
    "Burn-in after settling": edit(settling.Settling.settle, "resting, end + REACH", "resting, end"),
    "Burn-in after a settled fault ends": edit(settling.Settling.undo, "* forgotten", "* 0"),
    "Burn-in of a former constant": edit(
        settling.Settling.settle, "accepted)) & values", "accepted)) & False & values"
    ),
    "Second extreme": edit(known.Known._summary, "np.isfinite(second)", "False"),
    "Margin of the range": constant(known, _MOST_MARGIN=0),
    "Ties across ticks": constant(measures, NEAR_TICKS=0),
    "Own record in ties": edit(measures.Measured._add_ties, "others + 1", "np.maximum(others, 1)"),
    "Winsorising": constant(measures, _MOST_SCATTER=1e9),
    "Zeros apart": edit(measures.Measured._add_numbers, "standard[sized == 0] = np.nan", "pass"),
    "Weights of copies": edit(measures.Measured.__init__, "sketch.copies.max() > 1", "False"),
    "Unit through zero": edit(choice._unit, "0.5 if", "_UNIT_QUANTILE if"),
}
SWITCHES = on_numpy(SWITCHES)


@contextmanager
def without(name, switches=SWITCHES):
    """Several names are joined by a plus."""
    with ExitStack() as stack:
        for each in name.split("+"):
            for change in switches[each]:
                stack.enter_context(change())
        yield
