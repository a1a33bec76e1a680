"""One column of a frame as arrays. The core says what a value means; it is asked once for each distinct one."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import polars as pl

from clickprior.arrays import Array, Floats, Tokens
from clickprior.attributes.fields import Column, pad
from clickprior.attributes.values import as_number, as_text
from clickprior_training.logs.files import Frame

Meaning = TypeVar("Meaning")
_LABELS = {"1": 1, "true": 1, "yes": 1, "t": 1, "y": 1, "0": 0, "false": 0, "no": 0, "f": 0, "n": 0, "-1": -1}


def distinct(frame: Frame, name: str, meaning: Callable[[Any], Meaning]) -> tuple[list[Meaning], Array]:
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


def numbers(frame: Frame, name: str) -> Array:
    values = frame[name]
    if values.dtype == pl.String and values.str.contains(",", literal=True).any():
        # A comma is a decimal mark if some value shows that it cannot be grouping thousands.
        decimal, grouped = values.str.contains(r"^-?\d+,\d+$"), values.str.contains(r"^-?[1-9]\d{0,2},\d{3}$")
        if (decimal & ~grouped).any():
            pointed = values.str.contains(".", literal=True)
            frame.refuse_any(
                name, pointed, "has a point, where other rows have decimal commas. Use one mark, and no grouping."
            )
            values = values.str.replace(",", ".", literal=True)
            frame = Frame(frame.file, frame.rows.with_columns(values))
    if values.dtype.is_numeric() or values.dtype == pl.String:
        parsed = values.cast(pl.Float64, strict=False)
        if parsed.null_count() == values.null_count():
            return parsed.to_numpy()
    meanings, codes = distinct(frame, name, as_number)
    return np.array(meanings)[codes]


def lists(frame: Frame, name: str, column: Column) -> tuple[Tokens, Floats]:
    meanings, codes = distinct(frame, name, column.items)
    items, weights = pad(meanings)
    return items[codes], weights[codes]


def labels(frame: Frame, name: str) -> Array:
    """1, 0 or -1."""

    def label(value: Any) -> int:
        if (text := as_text(value).lower().removeprefix("+").replace(",0", "").replace("−", "-")) not in _LABELS:
            raise ValueError("is not a label. Use 0 and 1, -1 and 1, or true and false")
        return _LABELS[text]

    meanings, codes = distinct(frame, name, label)
    return np.array(meanings, np.int8)[codes]
