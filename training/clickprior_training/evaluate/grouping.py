"""A column's values as a few groups of rows."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from clickprior.arrays import Array

MOST_VALUES = 31
"""Enough for the hours of a day and the days of a month."""
RANGES = 5


class Grouped(NamedTuple):
    name: str
    rows: Array  # a mask


def groups(values: pl.Series, *, is_category: bool) -> list[Grouped]:
    """Of text. Many numbers are cut into ranges, and of many other values the commonest stand alone."""
    known = values.drop_nulls()
    numbers = values.cast(pl.Float64, strict=False)
    is_numeric = not is_category and numbers.is_finite().sum() == len(known)
    if is_numeric and known.n_unique() > MOST_VALUES:
        found = _ranges(numbers.to_numpy())
    else:
        found = _commonest(values)
        if is_numeric:
            found.sort(key=lambda group: float(group.name))
    found.append(Grouped("(missing)", values.is_null().to_numpy()))
    return [group for group in found if group.rows.any()]


def _commonest(values: pl.Series) -> list[Grouped]:
    counts = values.drop_nulls().alias("value").value_counts().sort("count", "value", descending=[True, False])
    names = counts["value"].head(MOST_VALUES).to_list()
    found = [Grouped(name, values.eq_missing(name).to_numpy()) for name in names]
    if others := counts.height - len(names):
        found.append(Grouped(f"({others:,} more)", (~values.is_in(names)).fill_null(False).to_numpy()))
    return found


def _ranges(numbers: Array) -> list[Grouped]:
    """Of about equal sizes, each named by its least and greatest value."""
    tops = np.nanquantile(numbers, np.linspace(0, 1, RANGES + 1)[1:], method="lower")
    found = []
    for above, top in pairwise([-np.inf, *np.unique(tops)]):
        rows = (numbers > above) & (numbers <= top)
        found.append(Grouped(f"{_short(numbers[rows].min())} to {_short(top)}", rows))
    return found


def _short(number: float) -> str:
    return f"{number:.0f}" if 1e4 <= abs(number) < 1e16 else f"{number:.5g}"
