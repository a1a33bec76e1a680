"""One column of a frame as arrays. The core says what a value means; it is asked once for each distinct one."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from clickprior.arrays import Array, Floats, Tokens
from clickprior.attributes.fields import Column, pad
from clickprior.attributes.numerals import POINT_CURRENCY, SHOWS_DECIMAL_MARK, UNIT, read_numeral
from clickprior.attributes.values import as_number, as_text, as_user_id
from clickprior_training.logs.files import LINE, Frame

_GLANCE = 100  # rows
_EMPTY = -2
_LABELS = {"true": 1, "yes": 1, "t": 1, "y": 1, "0": 0, "false": 0, "no": 0, "f": 0, "n": 0, "-1": -1, "": _EMPTY}
_NON_CLICKS = {0: "0", -1: "-1", _EMPTY: "empty labels"}


def distinct[Meaning](frame: Frame, name: str, meaning: Callable[[Any], Meaning]) -> tuple[list[Meaning], Array]:
    """The meanings of the distinct values, and each row's index into them."""
    series = frame[name]
    if series.dtype == pl.Float32:  # 0.1 is "0.1", and above 2^24 it is no longer exact
        frame.refuse_any(name, series.abs().is_between(2**24, 1e38), "is too large for float32; write it as text.")
        series = series.cast(pl.String)
    encoded = series.to_arrow().dictionary_encode(null_encoding="encode")
    codes, meanings = encoded.indices.to_numpy(), []
    try:
        for value in encoded.dictionary.to_pylist():
            meanings.append(meaning(value))
    except ValueError as error:
        frame.refuse(name, int(np.argmax(codes == len(meanings))), f"{error}.")
    return meanings, codes


def tokens(frame: Frame, name: str, column: Column) -> Tokens:
    if column.name == "id" and frame[name].dtype == pl.String:
        rounded = frame[name].str.contains(r"^\d([.,]\d+)?[eE]\+\d+$")
        frame.refuse_any(name, rounded, "has been rounded, as spreadsheets do to long ids. Export the ids as text.")
    meanings, codes = distinct(frame, name, column.token)
    return np.array(meanings, np.uint64)[codes]


def texts(frame: Frame, name: str) -> pl.Series:
    """As ids and categories are spelt in the service, and null where missing."""
    meanings, codes = distinct(frame, name, lambda value: as_text(value) or None)
    return pl.Series(meanings, dtype=pl.String).gather(codes)


def user_ids(frame: Frame, name: str) -> pl.Series:
    """As `texts`, and null where there is no user."""
    meanings, codes = distinct(frame, name, lambda value: as_user_id(value) or None)
    return pl.Series(meanings, dtype=pl.String).gather(codes)


def numbers(frame: Frame, name: str) -> Array:
    """NaN where missing."""
    values = frame[name]
    if values.dtype.is_numeric():
        return values.cast(pl.Float64).to_numpy()
    if values.dtype == pl.String:
        return _written_numbers(frame, name)
    meanings, codes = distinct(frame, name, as_number)
    return np.array(meanings)[codes]


def _written_numbers(frame: Frame, name: str) -> Array:
    """Only the values that are more than digits and a decimal mark are read one by one."""
    values = frame[name]
    parsed = values.cast(pl.Float64, strict=False)
    unread = parsed.is_null() & values.is_not_null()
    if values.filter(unread).str.contains(r"\d").any():
        mark = _decimal_mark(frame, name)
    else:
        mark = "," if _has_grouping_points(frame, name) else "."
    if mark == ",":
        pointless = values.str.replace(".", " ", literal=True)
        parsed = pointless.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        unread = parsed.is_null() & values.is_not_null()
    found = parsed.to_numpy(writable=True)
    if unread.any():
        rest = Frame(frame.file, frame.rows.select(LINE, pl.nth(frame.rows.columns.index(name))).filter(unread))
        written = rest[name].unique(maintain_order=True)
        units = written.filter(written.str.contains(r"\d")).str.extract(rf"({UNIT})").drop_nulls()
        if units.n_unique() > 1:
            other = values.str.extract(rf"({UNIT})") != units[0]
            frame.refuse_any(name, other, f"is not in {units[0]}, as other rows are. Use one unit.")
        if "%" in units:
            frame.refuse_any(name, parsed.abs() > 1, "has no % sign, as other rows have. Use one unit.")
        meanings, codes = distinct(rest, name, lambda text: read_numeral(text, mark))
        found[unread.to_numpy()] = np.array(meanings)[codes]
    return found


def _decimal_mark(frame: Frame, name: str) -> str:
    """The mark that some value shows the column to have, or "" if none does."""
    holds = frame[name].str.contains
    if holds(SHOWS_DECIMAL_MARK[","]).any():
        grouped = holds(r"\d\.\d{3}[.,]\d").any()
        pointed = holds(SHOWS_DECIMAL_MARK["."] if grouped else r"\.\d")
        frame.refuse_any(name, pointed, "has a point, where other rows have decimal commas. Use one mark.")
        return ","
    if holds(SHOWS_DECIMAL_MARK["."]).any() or holds(POINT_CURRENCY).any() or _seems_grouped(frame[name], ","):
        return "."
    return "," if _has_grouping_points(frame, name) else ""


def _seems_grouped(values: pl.Series, mark: str) -> bool:
    """What writes 1,250 for 1.25 would write 950 as 950,000, and nothing that groups thousands writes 1250."""
    holds = values.str.contains
    return holds(rf"[{mark}]\d\d0").any() and holds(r"^\D*[1-9]\d{0,2}\D*$").any() and not holds(r"\d{4}").any()


def _has_grouping_points(frame: Frame, name: str) -> bool:
    """Of a column such as 950 and 1.250. One sign that the points group thousands is a doubt, and two settle it."""
    values, decimal = frame[name], SHOWS_DECIMAL_MARK["."]
    pointed = values.str.contains(".", literal=True)
    if not pointed.any() or values.head(_GLANCE).str.contains(decimal).any() or values.str.contains(decimal).any():
        return False
    others = [column.head(_GLANCE).drop_nulls() for column in frame.rows if column.dtype == pl.String]
    beside_commas = any(len(other) and other.str.contains(r"^-?\d+,\d\d?$").sum() > len(other) / 2 for other in others)
    if _seems_grouped(values, ".") != beside_commas:
        problem = "may have thousands or decimals. Write it with no grouping, or with a fourth decimal."
        frame.refuse_any(name, values.str.contains(r"\.\d"), problem)
    return beside_commas


def lists(frame: Frame, name: str, column: Column) -> tuple[Tokens, Floats]:
    meanings, codes = distinct(frame, name, column.items)
    items, weights = pad(meanings)
    return items[codes], weights[codes]


def labels(frame: Frame, name: str) -> Array:
    """1, 0 or -1. A count of clicks is 1. An empty label is 0, if the column has no other way to say so."""
    counts = frame[name].cast(pl.String).str.replace(r"^\s*[1-9]\d{4,8}(\.0*)?\s*$", "2")  # of an aggregated row
    return Labels().read(Frame(frame.file, frame.rows.with_columns(counts)), name)


class Labels:
    """Reads the labels of one log, which must write a non-click in one way from its first frame to its last."""

    def __init__(self) -> None:
        self._non_click: int | None = None

    def read(self, frame: Frame, name: str) -> Array:
        meanings, codes = distinct(frame, name, _label)
        found: Array = np.array(meanings, np.int8)[codes]
        for non_click in sorted(_NON_CLICKS.keys() & meanings, reverse=True):
            if self._non_click is None:
                self._non_click = non_click
            if non_click != self._non_click:
                both = " and ".join(_NON_CLICKS[one] for one in sorted([non_click, self._non_click], reverse=True))
                problem = f"is ambiguous: the log has both {both}. Use one for a non-click."
                frame.refuse_any(name, found == non_click, problem)
        found[found == _EMPTY] = 0
        return found


def _label(value: Any) -> int:
    text = re.sub(r"(?<=\d),00?$", "", as_text(value).lower().removeprefix("+").replace("−", "-"))
    if re.fullmatch("[1-9][0-9]{0,3}", text):
        return 1
    if text not in _LABELS:
        raise ValueError("is not a label. Use 0 and 1, -1 and 1, true and false, or a count of clicks")
    return _LABELS[text]
