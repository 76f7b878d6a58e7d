"""The ways in which pipelines rewrite a number, each with its undoing and its prior among all faults."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from streamdrift.diagnosis.causes.cause import roughly
from streamdrift.diagnosis.causes.shape import Floats, median


class Conversion(NamedTuple):
    """`words` say what may have happened. A `factor` says its size first. Only an `exact` one restores the digits."""

    kind: str
    undo: Callable[[Floats], Floats]
    prior: float
    words: str = ""
    factor: float | None = None
    exact: bool = True


# A factor, its prior in each direction, and the units between which it converts. Ten and its powers have too many.
_FACTORS = (
    *((10.0**power, 0.03 if power < 4 else 0.003, None, None) for power in (1, 2, 3, 4, 6, 9)),
    (60, 0.015, "hours", "minutes"),
    (3600, 0.005, "hours", "seconds"),
    (24, 0.002, "days", "hours"),
    (1440, 0.001, "days", "minutes"),
    (86400, 0.001, "days", "seconds"),
    (1024, 0.005, "kilobytes", "bytes"),
    (1024**2, 0.001, "megabytes", "bytes"),
    (8, 0.001, "bytes", "bits"),
    (255, 0.001, "fractions", "levels of 255"),
    (1.609344, 0.003, "miles", "kilometres"),
    (1609.344, 0.001, "miles", "metres"),
    (1 / 0.3048, 0.002, "metres", "feet"),
    (2.54, 0.001, "inches", "centimetres"),
    (25.4, 0.001, "inches", "millimetres"),
    (1 / 0.45359237, 0.002, "kilograms", "pounds"),
    (3.6, 0.001, "metres a second", "kilometres an hour"),
    (180 / np.pi, 0.001, "radians", "degrees"),
)
# Each scale of temperature, as a slope and an offset from Celsius.
_DEGREES = {"Celsius": (1, 0), "Fahrenheit": (1.8, 32), "Kelvin": (1, 273.15)}
# A factor or an offset that no table has. Its prior is spread evenly over logarithms from -10 to 10.
_UNLISTED = 0.1 / 20
# One such factor that is exact: with one digit, or with any.
_ROUND, _STEPPED = 0.0005, 0.00005
# Bounds the work.
_DIVIDED = 30
# Beyond this a factor that has been rounded up, or its reciprocal, may overflow.
_HUGE = 1e307


def _factor(factor: float, prior: float, words: str = "", exact: bool = True) -> Conversion:
    return Conversion("factor", lambda values: values / factor, prior, words, factor, exact)


def _linear(kind: str, slope: float, offset: float, prior: float, words: str, exact: bool = True) -> Conversion:
    return Conversion(kind, lambda values: (values - offset) / slope, prior, words, exact=exact)


def _listed() -> Iterator[Conversion]:
    for factor, prior, large, small in _FACTORS:
        yield _factor(factor, prior, f"{large} may have become {small}" if large else "")
        yield _factor(1 / factor, prior, f"{small} may have become {large}" if large else "")
    for old, (old_slope, old_offset) in _DEGREES.items():
        for new, (slope, offset) in _DEGREES.items():
            if new != old:
                ratio = slope / old_slope
                yield _linear("offset", ratio, offset - ratio * old_offset, 0.002, f"{old} may have become {new}")
    yield _linear("sign", -1, 0, 0.02, "its sign seems flipped")
    for undo in (np.exp, np.expm1):
        yield Conversion("logarithm", undo, 0.001, "it may have become its logarithm")


_LISTED = tuple(_listed())


def conversions(usual: Floats, now: Floats, leeway: float) -> Iterator[Conversion]:
    """The listed ones, and those that the sizes of the values suggest. Neither side holds zeros or gaps.

    The `usual` values ascend, and those of `now` are in order of time.
    """
    yield from _LISTED
    # The later half, since the fault may have begun among the first.
    now = now[len(now) // 2 :]
    # A flip takes the mean across to its mirror image. A score that saturates at one end goes far beyond that.
    if 0 <= usual.min() < usual.max() <= 1 and abs(now.mean() + usual.mean() - 1) < abs(1 - 2 * usual.mean()):
        yield _linear("sign", -1, 1, 0.02, "it seems flipped, to one minus its value")
    typical = median(np.sort(np.abs(usual)))
    factor, offset = np.divide(median(np.sort(np.abs(now))), typical), median(np.sort(now)) - median(usual)
    # Values that were multiples of one step are multiples of another: all, or those beyond the usual sizes.
    beyond = (np.abs(now) < np.abs(usual).min()) | (np.abs(now) > np.abs(usual).max())
    if old := _step(usual):
        for new in sorted({_step(each) for each in (now, now[beyond]) if len(each)} - {0}):
            if 1 / _HUGE < new / old < _HUGE and not 0.5 < (ratio := roughly(new / old, 7)) < 2:
                # Programs round their constants, as to 1,609 metres in a mile.
                near = (each.words for each in _LISTED if each.factor and abs(each.factor / ratio - 1) < 0.005)
                yield _factor(ratio, _STEPPED, next(near, ""))
    if 1 / _HUGE < factor < _HUGE and not 0.5 < factor < 2:
        yield _factor(factor, _UNLISTED * leeway, exact=False)
        size = max(factor, 1 / factor)
        rounds = {float(f"{size * each:.1g}") for each in np.geomspace(0.5, 2, 15)}
        for each in sorted(rounds - {1, *(listed[0] for listed in _FACTORS)}):
            yield _factor(each if factor > 1 else 1 / each, _ROUND)
        # No digits tell an offset from nature's move, so its size is left to the figures that follow.
        words = f"an offset may have been {'added' if offset > 0 else 'subtracted'}"
        prior = _UNLISTED / 30 * leeway * min(typical / abs(offset or 1), 1)
        yield _linear("offset", 1, offset, prior, words, exact=False)


def _step(values: Floats) -> float:
    """The greatest common divisor of the smallest values, by Euclid's algorithm, or 0 if they have none to speak of."""
    smallest = np.unique(np.abs(values))[:_DIVIDED].tolist()
    step, error = smallest[0], smallest[-1] * 1e-7
    for value in smallest[1:]:
        while value > error:
            step, value = value, abs(math.remainder(step, value))
    if step <= 100 * error:
        return 0
    # What is left of a subtraction, such as 1e-16, stands for zero and is no multiple.
    return float(next(each / times for each in smallest if (times := round(each / step))))
