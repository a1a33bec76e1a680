"""Any column of the history, or any attribute in its objects, as text."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import polars as pl
from msgspec import json

from clickprior.attributes.values import as_text
from clickprior.errors import InputError
from clickprior_training.history.matching import OBJECTS
from clickprior_training.history.table import History

PLAIN = ("user_id", "ad_id", "position", "weight", "score", "model_version", "source", "day", "time")
"""The table's own columns that can be named. `context.source` is the attribute where `source` is the column."""


def named_columns(history: History, names: Sequence[str], start: float, stop: float) -> dict[str, pl.Series]:
    """For the rows that `reading.rows_between` gives for the same times, of which there must be some."""
    if not names:
        return {}
    where = (pl.col("time") >= start) & (pl.col("time") < stop)
    among = (pl.col("max.time") >= start) & (pl.col("min.time") < stop)
    known: set[str] = set()
    pieces = []
    for frame in history.in_time_order(where, [*PLAIN, *OBJECTS], among):
        columns = [frame[name].cast(pl.String) for name in PLAIN if name in names]
        for holder in OBJECTS:
            objects = frame[holder].fill_null("{}")
            records = {text: json.decode(text) for text in objects.unique()}
            attributes = {attribute for record in records.values() for attribute in record}
            known |= {f"{holder}.{attribute}" for attribute in attributes}
            for attribute in attributes & {name.removeprefix(f"{holder}.") for name in names}:
                texts = {text: _as_text(record.get(attribute)) for text, record in records.items()}
                columns.append(objects.replace_strict(texts, return_dtype=pl.String).alias(f"{holder}.{attribute}"))
        pieces.append(frame.select("row", *columns))
    found = pl.concat(pieces, how="diagonal")
    return {name: found[_qualified(name, known)] for name in names}


def _as_text(value: Any) -> str | None:
    try:
        return as_text(value) or None
    except ValueError:  # such as a list
        return json.encode(value).decode()


def _qualified(name: str, known: set[str]) -> str:
    if name in PLAIN or name in known:
        return name
    matches = [f"{holder}.{name}" for holder in OBJECTS if f"{holder}.{name}" in known]
    if len(matches) > 1:
        raise InputError(f"{name!r} is ambiguous in the history. Write {' or '.join(map(repr, matches))}.")
    if not matches:
        names = [*PLAIN, *sorted(known)]
        near = get_close_matches(name, names, n=2)
        hint = f"Did you mean {' or '.join(map(repr, near))}?" if near else f"They have {names[:60]}."
        raise InputError(f"The history's rows to be judged have no column or attribute {name!r}. {hint}")
    return matches[0]
