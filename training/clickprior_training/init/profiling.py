"""What kind of column this is, or why it is no feature."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from clickprior.arrays import Array
from clickprior.attributes.values import as_weights
from clickprior.errors import InputError
from clickprior_training.init import content, leaks, naming
from clickprior_training.init.naming import bare, named
from clickprior_training.logs import columns
from clickprior_training.logs.files import Frame

MOST_LEVELS = 40
"""Whole numbers with no more values than this are categories, unless their name says that they are amounts."""
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATES = [
    r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d{8}T\d{4}.*)([ T]|$)",
    rf"^(\w+,? )?(\d\d?[-/ ]{_MONTH},?[-/ ]\d\d|{_MONTH} +\d\d?,? \d\d)",
    r"^1[2-8]\d{8}(\d{3}){0,3}(\.\d+)?$",
]
_PAIRS = r"^(0|[1-9]\d*)(,(0|[1-9]\d*))*$"
_THOUSANDS = r"^[1-9]\d{0,2}(,\d{3})?$"
_NUMERAL = r"^[-+(]?\p{Sc}?\s?\d[\d.,]*\s?[\p{Sc}%)]?$"
_WITH_UNIT = r"^-?[\d.,]+\s*[%\p{L}]{1,3}$"


class Profile(NamedTuple):
    name: str
    kind: str = ""  # categories, numbers, lists, texts or vectors
    separator: str = ""
    left_out: str = ""  # why
    doubt: str = ""
    guessed: bool = False  # whole numbers, whose name does not say whether they are codes or amounts


def _all_match(values: pl.Series, pattern: str) -> bool:
    text = values.drop_nulls().head(1000).cast(pl.String)
    return len(text) > 0 and text.str.contains(pattern).all()


def looks_like_time(values: pl.Series) -> bool:
    return values.dtype in (pl.Date, pl.Datetime) or _all_match(values, "|".join(_DATES))


def is_time_of_day(values: pl.Series) -> bool:
    return _all_match(values, r"^\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AaPp][Mm]|Z|UTC|[-+][\d:]+)?$")


def numbers_of(frame: Frame, name: str) -> Array | None:
    try:
        return None if frame[name].dtype.is_temporal() else columns.numbers(frame, name)
    except InputError:
        return None


def is_whole(numbers: Array) -> bool:
    return bool((np.nan_to_num(numbers, posinf=0, neginf=0) % 1 == 0).all())


def profile(frame: Frame, name: str, clicked: Array | None = None) -> Profile:
    """Without `clicked`, the frame is a side table."""
    text = frame[name].cast(pl.String).drop_nulls()
    if content.is_vector(text):
        found, numbers = Profile(name, "vectors"), None
    else:
        numbers = numbers_of(frame, name)
        found = _of_text(name, text) if numbers is None else _of_numbers(name, text, numbers)
    reason = "it has one value" if frame[name].n_unique() <= 1 else ""
    if not reason and clicked is not None:
        reason = _known_too_late(frame[name], numbers, clicked)
    if reason := reason or _never_comes_again(found, frame[name], numbers):
        return Profile(name, left_out=reason)
    if found.kind == "categories":
        try:
            columns.texts(frame, name)
        except InputError:
            return Profile(name, left_out="it holds ids as floating-point numbers, which have lost digits")
    if found.kind == "lists":
        try:
            columns.distinct(Frame(frame.file, frame.rows.head(5000)), name, lambda v: as_weights(v, found.separator))
        except InputError:
            return Profile(name, left_out="it is neither a list of values nor an object of weights. Unpack it in `sql`")
    if clicked is not None and named([name], naming.MODEL_OUTPUT):
        return found._replace(doubt="may be a model's output. Remove it, unless every request will have it")
    if clicked is not None and named([name], naming.IMPRESSIONS):
        return found._replace(doubt="is a feature. If a row stands for that many impressions, set [log] impressions")
    return found


def _known_too_late(values: pl.Series, numbers: Array | None, clicked: Array) -> str:
    if leak := leaks.leak(values, numbers, clicked):
        return f"it gives the label away: {leak}"
    if named([values.name], naming.REACTION):
        return "its name says that it is known only after the impression, which would leak the label"
    if named([values.name], naming.PROPENSITY):
        return "it is the chance that the ad was chosen, which is known only after scoring"
    return ""


def _never_comes_again(found: Profile, values: pl.Series, numbers: Array | None) -> str:
    name, filled = found.name, values.drop_nulls()
    distinct = filled.n_unique()
    if named([name], naming.PASSING_ID) or (
        named([name], naming.MAYBE_PASSING_ID) and distinct > min(len(values) / 500 + 20, len(values) / 5)
    ):
        return "it is the id of a request, an impression or a session: no later one has its values"
    if (looks_like_time(values) and not (naming.is_id(name) or naming.is_code(name))) or (
        bare(name) in ("date", "day", "dt") and numbers is not None and (numbers > 1e5).all()
    ):
        return "it is a date, and future dates are never among the training rows"
    counts_up = numbers is not None and is_whole(numbers) and bool((np.diff(numbers) > 0).all())
    unique = len(filled) > 5 and distinct > 0.98 * len(filled)
    is_plain_text = numbers is None and found.kind == "categories"
    if bare(name) in ("id", "unnamed0", "index", "indexlevel0") or (
        unique and (counts_up or naming.is_id(name) or is_plain_text)
    ):
        return "it is a row id: no value comes again"
    return ""


def _either(text: pl.Series) -> str:
    """The start of a doubt, if a value has a comma."""
    examples = text.filter(text.str.contains(",", literal=True))
    return f"could be either a number or a list, as in {examples[0]!r}. It is read as" if len(examples) else ""


def _of_numbers(name: str, text: pl.Series, numbers: Array) -> Profile:
    if text.str.contains(_PAIRS).all() and (either := _either(text)) and not naming.is_amount(name):
        if bare(name).endswith(("s", "list")):
            return Profile(name, "lists", ",", doubt=f"{either} a list")
        return Profile(name, "numbers", doubt=f"{either} a number")
    distinct, whole = len(np.unique(numbers)), is_whole(numbers)
    is_version = naming.words(name)[-1:] == ["version"]
    if naming.is_id(name) or is_version or text.str.contains(r"^0\d+$").any() or (whole and naming.is_code(name)):
        return Profile(name, "categories")
    is_bracket = naming.words(name)[-1:] == ["age"] and distinct <= 10
    if not whole or text.str.contains(r"\p{Sc}").any() or (naming.is_amount(name) and not is_bracket):
        return Profile(name, "numbers")
    levels = min(MOST_LEVELS, max(len(numbers) // 10, 24))  # a short log cannot show many values
    return Profile(name, "numbers" if distinct > levels else "categories", guessed=True)


def _of_text(name: str, text: pl.Series) -> Profile:
    numerals = text.str.contains(_NUMERAL)
    has_cents = text.str.contains(r"^[^.]*\d\.\d+$|\p{Sc}").sum() > 0.5 * len(text)
    if numerals.sum() > 0.9 * len(text) and (naming.is_amount(name) or has_cents):
        strays = text.filter(~numerals)
        obstacle = (
            f"values such as {strays[0]!r}. Empty those" if len(strays) else "its marks or units. Write it plainly"
        )
        return Profile(name, "categories", doubt=f"would be a number, but for {obstacle}")
    if text.str.contains(_THOUSANDS).all() and (either := _either(text)):
        return Profile(name, "lists", ",", doubt=f"{either} a list. For a number, write it without grouping")
    separator = _separator(text)
    if content.is_text(text, separator):
        return Profile(name, "texts")
    if separator:
        if separator != " " and text.str.count_matches(r"\w \w").sum() > 1.5 * float(
            text.str.split(separator).list.len().sum()
        ):
            return Profile(name, "categories", doubt="is prose with few values, each a category. `texts` reads words")
        if separator == "," and not text.str.contains(r"[\]})]$|,\S").any():
            return Profile(name, "lists", ",", doubt="is split at its commas. If each is one name, make it a category")
        return Profile(name, "lists", separator)
    if text.n_unique() > MOST_LEVELS and text.str.contains(_WITH_UNIT).all():
        return Profile(name, "categories", doubt="looks like amounts. Save them without their unit to make it a number")
    return Profile(name, "categories")


def _separator(text: pl.Series) -> str:
    """What a column of lists is split at, or "" for any other."""
    ranges = text.str.contains(r"^[\[(][^,]*,[^ ,\"']*[\])]$").sum() > 0.2 * len(text)  # such as (0,10]
    if ranges and text.str.contains(r"^\(|\)$").any():
        return ""
    if text.str.contains(r"^\{[0-9A-Fa-f-]{36}\}$|^Mozilla/").sum() > 0.5 * len(text):  # a GUID, or a user agent
        return ""
    if text.str.contains(r"(?s)^(\[.*\]|\{.*\}|\w*(Array|ArraySeq|List)\(.*\))$").sum() > 0.9 * len(text):
        return ","
    marks = "|,;^\x01\x02" + (" " if text.str.contains(r"^\d+( \d+)*$").all() else "")
    return next((mark for mark in marks if text.str.contains(mark, literal=True).sum() > 0.05 * len(text)), "")


def or_codes(found: Profile, frame: Frame, clicked: Array) -> Profile:
    """Whole numbers are codes if neighbours have nothing in common."""
    if found.kind != "numbers" or not found.guessed:
        return found
    numbers = columns.numbers(frame, found.name)
    if leaks.rates_jump(numbers, clicked):
        return Profile(found.name, "categories", doubt="is read as codes: click rates jump from each to the next")
    values, rows = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    neighbours = np.maximum(np.r_[0, rows[:-1]], np.r_[rows[1:], 0])
    peaks = (rows >= 20) & (rows > 3 * neighbours) & (values % 5 != 0)  # people like round amounts
    if peaks.sum() >= 5:
        return Profile(found.name, "categories", doubt="is read as codes: common values lie beside rare ones")
    return found


def settled(profiles: Sequence[Profile]) -> list[Profile]:
    """A guess follows the most of its series, such as `I1` to `I13`. One that makes a number is a doubt."""
    series: dict[str | None, list[str]] = defaultdict(list)
    for found in profiles:
        series[naming.series_of(found.name)] += [found.kind] * bool(found.kind)

    def settle(found: Profile) -> Profile:
        if not found.guessed or found.doubt:
            return found
        kinds = series[stem] if (stem := naming.series_of(found.name)) else []
        if len(kinds) >= 4:
            found = found._replace(kind="numbers" if 3 * kinds.count("numbers") > len(kinds) else "categories")
        doubt = "is read as an amount. If its whole numbers are codes, move it to `categories`"
        return found._replace(doubt=doubt) if found.kind == "numbers" else found

    return list(map(settle, profiles))
