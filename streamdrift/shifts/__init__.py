"""Known changes to data, for drilling an alert and for measuring what a detector can see."""

from streamdrift.shifts.images import NOISES, WARPS, Warp, add_noise, fgsm, rotate, warp
from streamdrift.shifts.injection import Injection
from streamdrift.shifts.paper import PAPER_SHIFTS, paper_shift
from streamdrift.shifts.shift import Shift, parse_shift

__all__ = [
    "NOISES",
    "PAPER_SHIFTS",
    "WARPS",
    "Injection",
    "Shift",
    "Warp",
    "add_noise",
    "fgsm",
    "paper_shift",
    "parse_shift",
    "rotate",
    "warp",
]
