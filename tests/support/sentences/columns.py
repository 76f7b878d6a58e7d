"""Which raw records the words of a sentence hold for. It shares no code with streamdrift."""

import re

import numpy as np
import pandas as pd

from tests.support.sentences.figures import Figure, Untrue

N = r"-?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?"


def numbers(column):
    return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)


def words(column):
    return column.astype("string")


def with_flags(rows, past):
    """A column that held only yes and no in the `past` is spoken of as true and false."""
    flags = dict.fromkeys(("True", "Y", "yes"), "true") | dict.fromkeys(("False", "N", "no"), "false")
    names = [name for name in past.drop(columns="ts") if words(past[name].dropna().drop_duplicates()).isin(flags).all()]
    return rows.assign(**{name: words(rows[name]).replace(flags) for name in names})


def among(marks, column):
    """NaN for a row that has no value."""
    return np.where(pd.isna(column), np.nan, pd.Series(marks).to_numpy(float, na_value=np.nan))


def value_of(text):
    return float(text.replace(",", ""))


def unaccounted(said, rows):
    """Whether some digit is no part of a column's name."""
    return re.search(r"\d", re.sub("|".join(map(re.escape, rows)), "", said))


def spelt(levels, shown):
    """A long level is cut short."""
    same = levels == shown
    if shown.startswith("…"):
        same |= levels.str.contains(re.escape(shown.strip("…")) + "$" * (not shown.endswith("…")))
    elif shown.endswith("…"):
        same |= levels.str.startswith(shown[:-1]) & (levels.str.len() > len(shown))
    return same.fillna(False).to_numpy(bool)


def multiples(values, name):
    steps = values / (1 if name == "whole numbers" else value_of(name.removeprefix("multiples of ")))
    return np.abs(steps - steps.round()) <= 1e-6 * np.abs(steps)


def _absent(column, earlier):
    """A column that had any number in it is taken for one of numbers."""
    return column.isna() | (np.isnan(numbers(column)) & ~np.isnan(numbers(earlier[column.name])).all())


def marks_of(name, column, rows, of, earlier):
    """The name of the form, and the rows that `name` holds for. `earlier` rows are given for the period spoken of."""
    if name == "an earlier record is repeated":
        return "repeats", rows.duplicated().to_numpy(float)
    raw, values = rows[column], numbers(rows[column])
    present = values if of == "values" else np.ones(len(rows))
    if name == "missing":
        return "missing", raw.isna().to_numpy(float)
    if name == "the only value that is missing or unreadable":
        gaps = rows.apply(_absent, earlier=rows if earlier is None else earlier)
        return "alone", (gaps[column] & (gaps.sum(axis=1) == 1)).to_numpy(float)
    if found := re.fullmatch(r"not a valid number(?:, such as (.+),)?", name):
        invalid = raw.notna() & np.isnan(values)
        if earlier is not None and found[1] and found[1] not in set(raw[invalid]):
            raise Untrue(f"{found[1]} is not among them")
        return "invalid", invalid.to_numpy(float)
    if found := re.fullmatch(rf"exactly ({N})", name):
        return "value", among(values == value_of(found[1]), present)
    if re.fullmatch(rf"whole numbers|multiples of {N}", name):
        return "multiples", among(multiples(values, name), present)
    if found := re.fullmatch(rf"(above|below|at or below) ((?:about )?{N})", name):
        compare = {"above": np.greater, "below": np.less, "at or below": np.less_equal}[found[1]]
        cut = Figure.read(found[2])
        cuts = (cut.low, cut.high) if cut.marked else [value_of(found[2])]
        return "tail", *(among(compare(values, each), present) for each in cuts)
    levels = words(raw)
    if (found := re.fullmatch(r"new( or rare)? levels? (.+)", name)) and (found[1] or earlier is None):
        return "new levels", np.any([spelt(levels, each) for each in found[2].split(", ")], axis=0).astype(float)
    if found := re.fullmatch(r"new levels?(?:, such as (.+),| (.+?)(?: and ([\d,]+) more)?)?", name):
        new = levels.notna() & ~levels.isin(set(words(earlier[column]).dropna()))
        named = found[2].split(", ") if found[2] else [found[1]] * bool(found[1])
        if not all(spelt(levels[new], each).any() for each in named):
            raise Untrue(f"the new levels are {sorted(set(levels[new]))[:9]}")
        if found[3] and len(named) + value_of(found[3]) != levels[new].nunique():
            raise Untrue(f"there are {levels[new].nunique()} new levels")
        if found[2] and not found[3]:
            new = np.any([spelt(levels, each) for each in named], axis=0)
        return "new levels", np.asarray(new, float)
    if earlier is not None and not (spelt(levels, name).any() or spelt(words(earlier[column]), name).any()):
        raise Untrue(f"{name} is no level")
    return "level", among(spelt(levels, name), raw if of == "values" else present)
