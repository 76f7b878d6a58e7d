"""Whether one printed figure is true of some raw records. It shares no code with streamdrift."""

from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
from scipy.stats import binom, norm

# The chance that a fair sample puts one figure outside its tolerance, on each side.
CHANCE = 1e-5


class Untrue(Exception):
    pass


@dataclass
class Records:
    """A period's `rows`. A figure that is marked rests on a sample of at least this `fraction` of them.

    Words such as "at these hours" have several fair `readings`, each a weight for every row.
    """

    rows: pd.DataFrame
    fraction: float
    readings: list | None = None

    def weighted(self, values):
        """For each reading: the values that are not missing, their weights, and the size of a sample of them."""
        values = np.asarray(values, float)
        for weights in self.readings or [np.ones(len(values))]:
            kept = ~np.isnan(values).reshape(len(weights), -1).any(axis=1) & (weights > 0)
            if kept.any():
                worth = weights[kept].sum() ** 2 / (weights[kept] ** 2).sum()
                yield values[kept], weights[kept], max(1, int(worth * min(self.fraction, 1)))


@dataclass
class Figure:
    """As printed, it stands for anything from `low` to `high`."""

    text: str
    marked: bool
    low: float
    high: float

    @classmethod
    def read(cls, text, marked=False):
        bare = text.removeprefix("about ")
        marked, scale = marked or bare != text, 0.01 if bare.endswith("%") else 1
        if bare in ("under 0.1%", "over 99.9%"):
            return cls(text, marked, *((1e-12, 0.001) if "under" in bare else (0.999, 1 - 1e-12)))
        digits = Decimal(bare.removesuffix("%").replace(",", ""))
        # "None" and "all" are not roundings, and a figure has three digits even where the last are zeros.
        place = digits.as_tuple().exponent if scale < 1 else min(digits.as_tuple().exponent, digits.adjusted() - 2)
        half = 0 if not marked and bare in ("0%", "100%", "0") else 10.0**place / 2 * (1 + 1e-6)
        return cls(text, marked, (float(digits) - half) * scale, (float(digits) + half) * scale)

    def meets(self, lows, highs, truths):
        """Returns how far the figure lies from the nearest of the `truths`."""
        if not truths or self.high < min(lows) - 1e-12 or self.low > max(highs) + 1e-12:
            raise Untrue(f"{self.text} is {truths[0]:.6g}" if truths else f"{self.text} has no records")
        return min(abs((self.low + self.high) / 2 - truth) for truth in truths)


def _sampled(share, size):
    share = min(max(share, 0), 1)
    return binom.ppf(CHANCE, size, share) / size, binom.isf(CHANCE, size, share) / size


def _exactly(figure, records):
    if records.readings and not figure.marked:
        raise Untrue(f"{figure.text} is not marked, and no count could give it")


def check_share(text, records, *marks):
    """Each of `marks` has 1, 0 or NaN for every row. There are several where a cut was rounded."""
    if " of " in text:
        counted = f"{np.nansum(marks[0]):.0f} of {np.count_nonzero(~np.isnan(marks[0]))}"
        if text != counted:
            raise Untrue(f"{text} is {counted}")
        return None
    figure, found = Figure.read(text), [each for mark in marks for each in records.weighted(mark)]
    _exactly(figure, records)
    shares = [np.average(values, weights=weights) for values, weights, _ in found]
    bounds = [_sampled(p, size) if figure.marked else (p, p) for p, (*_, size) in zip(shares, found, strict=True)]
    error = figure.meets([low for low, _ in bounds], [high for _, high in bounds], shares)
    return error if figure.marked else None


def check_quantile(figure, records, values, share):
    """The error of a marked one is that of its rank."""
    _exactly(figure, records)
    if not figure.marked:
        truth = [pd.Series(values).quantile(share)]
        figure.meets(truth, truth, truth)
        return None
    ranks = [
        (np.average(each < figure.low, weights=weights), np.average(each <= figure.high, weights=weights), size)
        for each, weights, size in records.weighted(values)
    ]
    lows, highs = [_sampled(low, size)[0] for low, _, size in ranks], [_sampled(high, n)[1] for _, high, n in ranks]
    if not ranks or not min(lows) <= share <= max(highs):
        raise Untrue(f"{figure.text} is {pd.Series(values).quantile(share):.6g}")
    return min(max(low - share, share - high, 0) for low, high, _ in ranks)


def check_correlation(text, records, pair):
    marked, printed = text.startswith("about "), text.removeprefix("about ")
    half = 10.0 ** -len(printed.partition(".")[2]) / 2
    figure, truths, lows, highs = Figure(text, marked, float(printed) - half, float(printed) + half), [], [], []
    _exactly(figure, records)
    for values, weights, size in records.weighted(pair):
        masses = [pd.Series(weights).groupby(column).sum() for column in values.T]
        ranks = [(mass.cumsum() - mass / 2).loc[column] for mass, column in zip(masses, values.T, strict=True)]
        spread = np.cov(ranks, aweights=weights)
        if spread[0, 0] * spread[1, 1] > 0:
            truths.append(spread[0, 1] / np.sqrt(spread[0, 0] * spread[1, 1]))
            # Fisher's z, with the variance of Bonett and Wright (2000).
            reach = marked * norm.isf(CHANCE) * np.sqrt((1 + truths[-1] ** 2 / 2) / max(size - 3, 1))
            low, high = np.tanh(np.arctanh(np.clip(truths[-1], -1 + 1e-9, 1 - 1e-9)) + np.array([-reach, reach]))
            lows.append(low), highs.append(high)
    error = figure.meets(lows, highs, truths)
    return error if marked else None
