"""Each correction of the method of breaks, and the edit that switches it off. The product has no such switches."""

import inspect
import textwrap
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

from streamdrift.detection.breaks import (
    bad_days,
    choice,
    clustering,
    detector,
    faults,
    gathering,
    known,
    measures,
    past,
    scorer,
    settled,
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


def unheard(measure):
    return edit(scorer.Demands.of, "0.4, heard)", f"0.4, heard & (design.measures != Measure.{measure}))")


def in_numpy(*changes):
    return edit(steps.beyond_band, "kernels.compiled()", "None", *changes)


_thresholds, _band, _bad_day = bad_days.BadDays.thresholds, past.Past.band, faults.Fault.was_a_bad_day
SWITCHES = {
    "Nothing": [],
    "Peaks": edit(_thresholds, "= doubt *", "= 0 *"),
    "Exponential tail": edit(_thresholds, "heights = anchor", "heights = 0"),
    "Highest peak of a few": constant(bad_days, _FEW_EPOCHS=0),
    "Peaks over threshold": edit(_thresholds, "peaks[-1] + excess *", "0 *"),
    "Margin over the record": constant(bad_days, _BEYOND_THE_WORST=0),
    "Short past": constant(bad_days, _MOST_DOUBT=1),
    "Shrinkage of small windows": edit(scorer.Scorer.score, "(steps.records + usual)", "steps.records"),
    "Aim": constant(scorer, _AIM=1),
    "Weights of volume and copies": edit(scorer.Scorer.__init__, "1 / _WHOLE_RECORD", "tests[0]"),
    "Overlap of windows": edit(scorer.Scorer.__init__, "* WINDOWS[:, None]", "* np.ones((len(WINDOWS), 1))"),
    "Ticks before a mean": edit(scorer.Scorer.cross, "EPOCH / 2", "1"),
    "Least effect": constant(scorer, _LEAST_EFFECT=0),
    "Least change of volume": constant(scorer, _LOSS=1, _SURGE=1),
    "Busiest hour": edit(scorer.Scorer._large, "self.past.busiest()", "0"),
    "Gross by strength": edit(scorer.Scorer.cross, "design.natural[steps.probe]", "False"),
    "Gross by peaks": edit(scorer.Scorer.cross, "design.natural[steps.probe]", "True"),
    "Doubt after settling": edit(scorer.Scorer.doubt, "self._bad_days.doubt(probes)", "pass"),
    "Rest of a constant": edit(
        detector.Detector._settle, "scorer.doubt(subjects)) &", "scorer.doubt(subjects)) & False &"
    ),
    "Rest after settling": edit(detector.Detector._settle, "end + REACH", "end"),
    "Rest after undoing": edit(detector.Detector._undo, "* forgotten", "* 0"),
    "End of a settled fault": edit(detector.Detector._undone, "reversed(self._settled)", "()"),
    "End of settled volume": edit(settled.Settled.undone, "design.counts[self.probe]", "False"),
    "Design effect of levels": constant(clustering, _LASTING=()),
    "Design effect of ticks": constant(clustering, _PASSING=()),
    "Pool of lone gaps": edit(clustering.Clustering.__init__, "design.measures == Measure.ALONE", "False"),
    "Narrow breaks": constant(faults, _GROSS=0),
    "Gross breaks": constant(faults, _GROSS=float("inf")),
    "Outages": edit(_bad_day, " or outage:", ":"),
    "Shape": edit(_bad_day, "len(excess) >= 4", "False"),
    "Plateau": constant(faults, _PLATEAU_TICKS=10**9),
    "Leading probes": constant(faults, _LEADING=0),
    "Most symptoms": constant(faults, _MOST_SYMPTOMS=10**9),
    "Silent probes": edit(faults.Fault.recovered, "for each in speaking", "for each in leading"),
    "Tolerance of onsets": edit(faults.Fault.began_with, "max(window, self.window) // 2", "1"),
    "News": constant(gathering, _NEWS=()),
    "Later steps": edit(gathering.gather, "if fault and not fault.began_with", "if False and not fault.began_with"),
    "Tick before the onset": edit(gathering.gather, "fault.onset) - 1)", "fault.onset))"),
    "Second extreme": edit(known.Known._summarise, "np.isfinite(second)", "False"),
    "Margin of the range": constant(known, _MOST_MARGIN=0),
    "Near ticks": constant(measures, NEAR_TICKS=0),
    "Winsorising": constant(measures, _MOST_SCATTER=1e9),
    "Zeros": edit(measures.Measured._measure_numbers, "standard[sized == 0] = np.nan", "pass"),
    "Weights of copies": edit(measures.Measured.__init__, "sketch.copies.max() > 1", "False"),
    "Own record in ties": edit(measures.Measured.__init__, "others + 1", "np.maximum(others, 1)"),
    "Weekdays": edit(_band, "np.fmin(daily, weekdays), np.fmax(daily, weekdays)", "daily.copy(), daily.copy()"),
    "Next hours": edit(_band, "int(self._calendar.slots > 1)", "0"),
    "Unknown hours": edit(_band, "np.isnan(daily) & (below > 0)", "np.zeros(1, bool)"),
    "Broken hours": edit(_band, "trying = ", "trying = False and "),
    "First weekend": edit(_band, "% 7 < 2", "% 7 < 0"),
    "Young past": edit(_band, "axis=0) < 7", "axis=0) < 0"),
    "Overall share": edit(_band, "design.shares & (below > 0)", "False"),
    "Clustered prior": edit(_band, "(above + 0.5 * clustering) / (below + clustering)", "(above + 0.5) / (below + 1)"),
    "Local residual": in_numpy("sign * (before[0] - before[2])", "0"),
    "Local level": in_numpy("sign * (before[0] - edge * before[1])", "0"),
    "Long context": in_numpy("start - LONGEST * 4 * width", "start - length"),
    "Short context": in_numpy("start - length", "start - LONGEST * 4 * width"),
    "Two records": edit(steps.find_steps, "records >= 2", "records > 0"),
    "Relapse": edit(symptoms.weigh, "odds_of(now) > -_RECOVERY", "True"),
    "Come round": edit(symptoms.weigh, "& ~counts] = np.inf", "& False] = np.inf"),
    "Blind nights": edit(symptoms.weigh, "if not blind[place]", ""),
    "Sound records": constant(symptoms, _SOUND_RECORDS=0),
    "Quiet ticks": constant(symptoms, _LEAST_QUIET=1, _MOST_QUIET=1),
    "Quiet as the window": constant(symptoms, _MOST_QUIET=3),
    "Shift in recovery": edit(symptoms.locate, "Symptom(probe, side, shift,", "Symptom(probe, side, 0.0,"),
    "Unit through zero": edit(choice._unit, "0.5 if", "0.05 if"),
    **{name: unheard(name) for name in ["LEVEL", "PRECISION", "OUTSIDE", "NEW", "TIES", "SURPRISE", "PAIR", "SCATTER", "ALONE"]},
}


@contextmanager
def without(name):
    """Several names are joined by a plus."""
    with ExitStack() as stack:
        for each in name.split("+"):
            for change in SWITCHES[each]:
                stack.enter_context(change())
        yield
