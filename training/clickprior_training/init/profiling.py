"""What kind of column this is, and whether it gives the label away."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from clickprior.arrays import Array
from clickprior.attributes.values import as_text
from clickprior.errors import InputError
from clickprior_training.logs import columns
from clickprior_training.logs.files import Frame

_REACTION = re.compile(
    r"(is|has|did)(liked?|follow(ed)?|comment(ed)?|forward(ed)?|shared?|hated?|profileenter|installed|purchased?)"
    r"|.*(stay|dwell|watch|play|view)(time|seconds|ms|duration).*|.*(conver(ted|sion)|longview)|revenue|purchased|rating"
    r"|click(ed)?(at|time|ts|timestamp)"
)
_ID = re.compile(r"(^|[^a-z])(code|zip)$|(?<!b)(?<!pa)id$")  # but not "bid" or "paid"
_WITH_UNIT = r"^\s*(-?\p{Sc}\s*-?[\d.,]+|-?[\d.,]+\s*[\p{Sc}%])\s*$"


class Profile(NamedTuple):
    name: str
    kind: str = ""  # categories, numbers or lists
    separator: str = ""
    left_out: str = ""  # why
    doubt: str = ""


def bare(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def looks_like_time(values: pl.Series) -> bool:
    if values.dtype.is_temporal():
        return True
    dates = r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)([ T]|$)"
    dates += r"|^1[2-8]\d{8}(\d{3}){0,2}(\.\d+)?$"
    return bool(
        values.count()
        and values.head(1000).cast(pl.String).drop_nulls().str.contains(dates).all(ignore_nulls=False)
        and values.head(1000).count()
    )


def profile(frame: Frame, name: str, clicked: Array | None = None) -> Profile:
    """Without `clicked`, the frame is a side table."""
    values, text = frame[name], frame[name].cast(pl.String).drop_nulls()
    distinct = values.n_unique()
    named_as_id = _ID.search(name.strip().lower()) or name.endswith("Id")
    try:
        numbers = None if values.dtype.is_temporal() else columns.numbers(frame, name)
    except InputError:
        numbers = None
    whole = numbers is not None and _whole(numbers)
    unique = len(text) > 5 and text.n_unique() > 0.98 * len(text)
    separator = next((mark for mark in "|,;" if text.str.contains(mark, literal=True).sum() > 0.05 * len(text)), "")
    if (
        text.str.contains(r"^[\[(][^,]*,[^ ,\"']*[\])]$").sum() > 0.2 * len(text)
        and text.str.contains(r"^\(|\)$").any()
    ):
        separator = ""  # ranges, such as (0,10]
    elif len(text) and text.str.contains(r"^(\[.*\]|\{.*\})$").all():
        separator = ","
    if distinct <= 1:
        return Profile(name, left_out="it has one value")
    if clicked is not None and (leak := _leak(values, numbers, clicked)):
        return Profile(name, left_out=f"it gives the label away: {leak}")
    if clicked is not None and _REACTION.fullmatch(bare(name)):
        return Profile(
            name, left_out="its name says that it is known only after the impression, which would leak the label"
        )
    if looks_like_time(values) or (
        bare(name) in ("date", "day", "dt") and numbers is not None and np.nanmin(numbers) > 1e5
    ):
        return Profile(name, left_out="it is a date, and future dates are never among the training rows")
    counts_up = numbers is not None and whole and bool((np.diff(numbers) > 0).all())
    if bare(name) in ("id", "unnamed0", "index", "indexlevel0") or (
        unique and (counts_up or named_as_id or (numbers is None and not separator))
    ):
        return Profile(name, left_out="it is a row id: no value comes again")
    if (
        numbers is not None
        and not named_as_id
        and not text.str.contains(r"^0\d").any()
        and (not whole or distinct > 40)
    ):
        return Profile(name, "numbers")
    if numbers is None and separator:
        return Profile(name, "lists", separator)
    try:
        columns.distinct(frame, name, as_text)
    except InputError:
        return Profile(name, left_out="it holds ids as floating-point numbers, which have lost digits")
    if distinct > 40 and text.str.contains(_WITH_UNIT).all():
        return Profile(name, "categories", doubt="looks like amounts. Save them without their unit to make it a number")
    return Profile(name, "categories")


def or_codes(found: Profile, frame: Frame, clicked: Array) -> Profile:
    """Whole numbers are codes if each one's own click rate says far more than its neighbourhood's."""
    if found.kind != "numbers" or not _whole(numbers := columns.numbers(frame, found.name)):
        return found

    tested, rate = clicked[1::2], clicked.mean()
    by_range, by_value = (
        (_other_rows_rates(groups, clicked, 1 / max(rate, 1e-6)) - tested) ** 2
        for groups in (_ranges(numbers), np.unique(numbers, return_inverse=True)[1])
    )
    more = by_range - by_value
    if more.mean() > max(3 * more.std() / np.sqrt(len(more)), (tested.var() - by_range.mean()) / 2):
        return Profile(found.name, "categories", doubt="is read as codes: click rates jump from each to the next")
    return found


def _whole(numbers: Array) -> bool:
    return bool((np.nan_to_num(numbers, posinf=0, neginf=0) % 1 == 0).all())


def _ranges(numbers: Array) -> Array:
    edges = np.unique(np.nanquantile(numbers.clip(-1e300, 1e300), np.linspace(0, 1, 41)))
    return np.where(np.isnan(numbers), len(edges) + 1, np.searchsorted(edges, numbers))


def _other_rows_rates(groups: Array, clicked: Array, smoothing: float) -> Array:
    """For each odd row, its group's click rate among the even rows."""
    clicks, shown = (np.bincount(groups[::2], weights, groups.max() + 1) for weights in (clicked[::2], None))
    rates: Array = (clicks + smoothing * clicked.mean()) / (shown + smoothing)
    return rates[groups[1::2]]


def _leak(values: pl.Series, numbers: Array | None, clicked: Array) -> str:
    """Honest attributes shift the odds. Only an outcome makes a click certain, or predicts it alone."""
    if numbers is not None and values.n_unique() > 40:
        groups = _ranges(numbers)
    else:
        groups = values.cast(pl.String).fill_null("").rank("dense").to_numpy().astype(np.int64)
    shown, clicks, rate = np.bincount(groups), np.bincount(groups, clicked), clicked.mean()
    certain = (shown >= 30) & (clicks >= 0.98 * shown) & (shown * np.log(max(rate, 1e-9)) < -20)
    if clicks[certain].sum() > 0.02 * clicks.sum():
        share = clicks[certain].sum() / clicks.sum()
        return f"some of its values nearly always come with a click, and hold {share:.0%} of all clicks"
    ranks, tested = pl.Series(_other_rows_rates(groups, clicked, 1)).rank().to_numpy(), clicked[1::2]
    if min(tested.sum(), (~tested).sum()) >= 10:
        auc = (ranks[tested].mean() - (tested.sum() + 1) / 2) / (~tested).sum()
        if auc > 0.95:
            return f"alone, it reaches an AUC of {auc:.2f}"
    return ""
