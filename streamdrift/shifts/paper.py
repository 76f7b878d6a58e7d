"""The ten shifts of Failing Loudly (Rabanser, Günnemann and Lipton, 2019), on labelled images."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.errors import SettingsError
from streamdrift.shifts.images import NOISES, WARPS, Images, add_noise, warp

PAPER_SHIFTS = ("s_gn", "m_gn", "l_gn", "s_img", "m_img", "l_img", "adv", "ko", "m_img+ko", "oz+m_img")

Labelled = tuple[Images, NDArray[Any]]

_SIZES = {"s": "small", "m": "medium", "l": "large"}


def paper_shift(
    name: str,
    images: Images,
    labels: NDArray[Any],
    share: float,
    rng: np.random.Generator,
    attack: Callable[[Images, NDArray[Any]], Images] | None = None,
) -> Labelled:
    """A shifted copy, in the same order. `adv` needs an `attack`, such as `fgsm` on the user's classifier.

    Examples
    --------
    >>> images, labels = np.zeros((100, 8, 8, 1), np.float32), np.arange(100) % 10
    >>> len(paper_shift("ko", images, labels, 0.5, np.random.default_rng(0))[0])
    95
    """
    if name not in PAPER_SHIFTS:
        raise SettingsError(f'"{name}" is not one of the paper\'s shifts: {", ".join(PAPER_SHIFTS)}.')
    if not 0 <= share <= 1:
        raise SettingsError(f"The share is {share}. Give a number from 0 to 1.")
    if name == "m_img+ko":
        return paper_shift("ko", *paper_shift("m_img", images, labels, 0.5, rng), share, rng)
    if name == "oz+m_img":
        return paper_shift("m_img", images[labels == 0], labels[labels == 0], share, rng)
    if name == "ko":
        gone = _some(np.flatnonzero(labels == 0), share, rng)
        return np.delete(images, gone, axis=0), np.delete(labels, gone)
    rows, shifted = _some(np.arange(len(images)), share, rng), images.copy()
    if name.endswith("_gn"):
        shifted[rows] = add_noise(images[rows], NOISES[_SIZES[name[0]]], rng)
    elif name.endswith("_img"):
        shifted[rows] = warp(images[rows], WARPS[_SIZES[name[0]]], rng)
    elif attack is None:
        raise SettingsError("The shift adv needs an attack on a model. Pass one, such as fgsm.")
    else:
        shifted[rows] = attack(images[rows], labels[rows])
    return shifted, labels


def _some(rows: NDArray[np.intp], share: float, rng: np.random.Generator) -> NDArray[np.intp]:
    return rng.permutation(rows)[: math.ceil(round(share * len(rows), 6))]
