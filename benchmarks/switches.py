"""Each correction of drift detection, and the edit that switches it off. The product has no such switches."""

import numpy as np

from benchmarks.break_switches import constant, edit
from streamdrift.detection.drift import calibration, choice, deviations, rules, seasons, tails
from streamdrift.reference.calibration import peaks, replay

SWITCHES = {
    "Nothing": [],
    "Seasons": edit(seasons.fit_seasons, "in names:", "in []:"),
    "Shrinkage of seasons": edit(seasons.fit_seasons, "np.clip(slope, 0, 1)", "1.0"),
    "Supported cuts": constant(choice, _OCCASIONS=1),
    "Weight trimming": constant(choice, _TRIM=np.inf),
    "Continuity correction": constant(deviations, _CONTINUITY=0.0),
    "Skew of records": constant(choice, _PAIR_REACH=0.0) + edit(choice.choose_probes, "skews[moment, place]", "0.0"),
    "Interval null": constant(rules, _NULL_BAND=np.inf),
    "Design effect": edit(replay._design_factor, "float(np.median(effects[common]))", "1.0"),
    "Random effect": edit(replay._scores, "between = (variance", "between = (0 * variance"),
    "Thin windows": edit(replay._scores, "usual_rows = _medians", "usual_rows = 0 * _medians"),
    "Unseen shares": edit(replay._scores, "probes.mean < probes.floor", "False"),
    "Finite population": edit(replay._scores, "    size, plain, rows =", "    share = 0\n    size, plain, rows ="),
    "Error of the mean": edit(replay.calibrate_ratios, "lent + 2 *", "lent + 0 *"),
    "Moderated t": constant(replay, _PRIOR_FREEDOM=0.0),
    "Skew of squares": constant(replay, _SQUARE_SKEW=0.0),
    "Normal splice": constant(tails, _STUDENT_UNTIL=1e-100),
    "Peaks over threshold": constant(peaks, _FEWEST_PEAKS=np.inf),
    "Prior of the peaks": edit(peaks._lomax, "prior = _MOST_PEAKS", "prior = 0"),
    "Long memories": constant(rules, _MOST_SPARED=1),
    "Family's tail": edit(replay._extrapolate, "len(clusters) < 3", "True"),
    "Slope of that tail": edit(replay._extrapolate, "slope = max(1.0,", "slope = max(1.0, 0 *"),
    "Effective number of tests": constant(calibration, _LARGEST_OVERLAP=np.ones(3)),
    "Aim": constant(rules, _AIM=1.0),
}
