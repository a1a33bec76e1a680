"""Delimited text, JSON, Parquet and workbooks, local or remote, as a stream of frames that know their place."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NoReturn

import polars as pl

from clickprior.errors import InputError
from clickprior_training.logs.delimited import Delimited, Workbook
from clickprior_training.logs.json_objects import JsonObjects
from clickprior_training.logs.layout import FRAME_ROWS, LINE, Layout, plain
from clickprior_training.logs.parquet import Parquet
from clickprior_training.logs.parts import find_files, open_part, partition_values, reading, version_of
from clickprior_training.logs.text import HEAD_BYTES, Text

__all__ = ["FRAME_ROWS", "LINE", "File", "Frame", "find_files", "version_of"]

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass
class Frame:
    """Some rows of a file. Nested values are JSON text, unless they were asked for as vectors."""

    file: File
    rows: pl.DataFrame

    @property
    def names(self) -> list[str]:
        return [name for name in self.rows.columns if name != LINE]

    def __getitem__(self, column: str) -> pl.Series:
        return self.rows[column]

    def value(self, column: str, row: int) -> Any:
        return self.rows[column].slice(row, 1).to_list()[0]

    def refuse(self, column: str, row: int, problem: str) -> NoReturn:
        value = self.value(column, row)
        shown = "an empty value" if value is None else repr(value)[:80]
        place = f"{self.file.path}, {self.file.unit} {self.rows[LINE][row]}, column {column!r}"
        raise InputError(f"{place}: {shown} {problem}")

    def refuse_any(self, column: str, bad: Any, problem: str) -> None:
        if (marks := pl.Series(bad).fill_null(False)).any():
            self.refuse(column, marks.arg_true()[0], problem)


def _layout(path: str, expected: Collection[str], columns: Sequence[str] | None) -> Layout | None:
    """None for a file with nothing in it."""
    with open_part(path) as stream:
        head = stream.read(HEAD_BYTES)
    if head.startswith(b"PAR1"):
        return Parquet(path)
    if head.startswith(_WORKBOOK_STARTS):
        return Workbook(path, expected, columns)
    text = Text(path, head)
    if len(head) < HEAD_BYTES and re.fullmatch(r"\s*(\[\s*\]\s*)?", text.head):
        return None
    suffixes = set(path.rsplit("/", 1)[-1].lower().split(".")[1:])
    if re.match(r"\s*(\[\s*)?\{", text.head) or suffixes & {"json", "jsonl", "ndjson"}:
        return JsonObjects(text)
    return Delimited(text, expected, columns)


class File:
    """One table. `expected` names help to find the header; `columns` stand in where there is none."""

    def __init__(self, path: str, expected: Collection[str] = (), columns: Sequence[str] | None = None) -> None:
        with reading(path):
            self._layout = _layout(path, expected, columns)
        self.path, self.unit = path, self._layout.unit if self._layout else "line"
        self._partitions = partition_values(path)

    @property
    def is_empty(self) -> bool:
        """Such a part is not asked for any column."""
        return self._layout is None or (isinstance(self._layout, Parquet) and self._layout.is_empty)

    @cached_property
    def names(self) -> list[str]:
        """Its own columns, and then those of the folders that it is in. JSON is read to its end for them."""
        with reading(self.path):
            own = self._layout.names() if self._layout else []
        return own + [name for name in self._partitions if plain(name) not in map(plain, own)]

    def _own(self, name: str) -> list[str]:
        with reading(self.path):
            return self._layout.matches(name) if self._layout else []

    def spelling(self, name: str) -> str | None:
        """The file's own name for a column, whatever its case and the spaces around it."""
        alike = self._own(name) or [own for own in self._partitions if plain(own) == plain(name)]
        matches = [own for own in alike if own == name] or alike
        if len(matches) > 1:
            raise InputError(f"{self.path}: has {len(matches)} columns called {name!r}. Rename all but one.")
        return matches[0] if matches else None

    def require(self, name: str, *beside: File) -> str:
        """`beside` are the side tables that might have had it."""
        if self.is_empty:
            return self.spelling(name) or name
        if (own := self.spelling(name)) is None:
            known = self.names + [other for table in beside for other in table.names]
            near = get_close_matches(name, known, n=2)
            hint = f"Did you mean {' or '.join(map(repr, near))}?" if near else f"The columns are {known[:60]}."
            if any(re.fullmatch(r"[\d.]+", other) for other in self.names):
                hint += " If it has no header, name them in [log] columns."
            nor = "".join(f", nor has {table.path}" for table in beside)
            raise InputError(f"{self.path}: has no column {name!r}{nor}. {hint}")
        return own

    def frames(self, columns: Collection[str], vectors: Collection[str] = ()) -> Iterator[Frame]:
        """The named columns of every row that is not blank. Parquet's lists of numbers stay so among the `vectors`."""
        if self._layout is None or self.is_empty:
            return
        own = {name: self.require(name) for name in columns}
        stored = [name for name in dict.fromkeys(own.values()) if self._own(name)]
        layout, lists = self._layout, {own[name] for name in vectors if name in own}
        with reading(self.path):
            for rows in layout.rows(stored, lists) if isinstance(layout, Parquet) else layout.rows(stored):
                if rows.height:
                    values = {
                        name: rows[spelt] if spelt in stored else self._partition(spelt, rows.height)
                        for name, spelt in own.items()
                    }
                    yield Frame(self, pl.DataFrame({LINE: rows[LINE], **values}))

    def _partition(self, name: str, size: int) -> pl.Series:
        return pl.repeat(self._partitions[name], size, dtype=pl.String, eager=True)
