"""JSON objects, one on each line or all in one array. Every value is text."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import duckdb
import orjson
import polars as pl

from clickprior.errors import InputError
from clickprior_training.logs.engine import cursor, scratch_file
from clickprior_training.logs.layout import FRAME_ROWS, LINE, plain
from clickprior_training.logs.text import LONGEST_LINE, Text

_MOST_MEMBERS = 1000
_NOT_FINITE = re.compile(r'("\s*:\s*)(NaN|-?Infinity)(?=\s*[,}])')
_AS_JSON = {"NaN": "null", "Infinity": "1e308", "-Infinity": "-1e308"}


@dataclass
class _Key:
    """What has been seen under one key, or in the rows themselves."""

    pointer: str = ""
    members: dict[str, _Key] = field(default_factory=dict)
    always: set[str] | None = None  # the members that every object has had
    numeric: bool = True
    has_values: bool = False  # as opposed to objects

    def see(self, structure: Any) -> None:
        if not isinstance(structure, dict):
            self.has_values |= structure != "NULL"
            self.numeric &= structure in ("NULL", "BIGINT", "UBIGINT", "DOUBLE")
        elif structure:
            self.numeric = False
            self.always = set(structure) if self.always is None else self.always & set(structure)
            for name, inner in structure.items():
                if name not in self.members and (not self.pointer or len(self.members) < _MOST_MEMBERS):
                    self.members[name] = _Key(f"{self.pointer}/{name.replace('~', '~0').replace('/', '~1')}")
                if name in self.members:
                    self.members[name].see(inner)

    @property
    def is_column(self) -> bool:
        """An object of numbers whose keys come and go is a list with weights."""
        weights = not self.always and all(member.numeric for member in self.members.values())
        return weights or self.has_values or len(self.members) == _MOST_MEMBERS

    def below(self, columns_only: bool, prefix: str = "") -> Iterator[tuple[str, _Key]]:
        for name, key in self.members.items():
            if key.is_column or not columns_only:
                yield prefix + name, key
            if not (key.is_column and columns_only):
                yield from key.below(columns_only, f"{prefix}{name}.")


class JsonObjects:
    """A key may first come in any row, so the file is searched as far as each question needs."""

    def __init__(self, text: Text) -> None:
        self._text, self._keys, self._searched_rows, self._searched_all = text, _Key(), 0, False
        start = text.head.lstrip()
        self._format = "array" if start[0] == "[" else "unstructured" if re.match(r"\{\s*[\r\n]", start) else None
        self.unit = "row" if self._format else "line"

    def names(self) -> list[str]:
        self._search(None)
        return list(dict.fromkeys(name for name, _ in self._keys.below(columns_only=True)))

    def matches(self, name: str) -> list[str]:
        self._search(name)
        return self._known(name)

    def _known(self, name: str) -> list[str]:
        return [own for own, _ in self._keys.below(columns_only=False) if plain(own) == plain(name)]

    def _search(self, name: str | None) -> None:
        if self._searched_all or (name is not None and self._known(name)):
            return
        for objects in self._objects():
            for some in objects.filter(pl.col(LINE) > self._searched_rows).iter_slices(8192):
                for structure in self._select(some, "json_structure(object)").to_series().unique(maintain_order=True):
                    self._keys.see(orjson.loads(structure))
                self._searched_rows = some[LINE][-1]
                if name is not None and self._known(name):
                    return
        self._searched_all = True

    def rows(self, columns: list[str]) -> Iterator[pl.DataFrame]:
        keys = dict(self._keys.below(columns_only=False))
        pointers = ", ".join("'" + keys[name].pointer.replace("'", "''") + "'" for name in columns) or "'/'"
        for objects in self._objects():
            values = self._select(objects, f"json_extract_string(object, [{pointers}])").to_series()
            yield pl.DataFrame([objects[LINE], *(values.list.get(n).alias(name) for n, name in enumerate(columns))])

    def _select(self, objects: pl.DataFrame, expression: str) -> pl.DataFrame:
        with cursor() as engine:
            table = engine.from_arrow(objects.select("object").to_arrow())
            valid = objects["object"].str.starts_with("{")
            if valid.all():
                try:
                    return pl.DataFrame(table.select(expression).pl())
                except duckdb.InvalidInputException:
                    valid = table.select("json_valid(object)").pl().to_series()
                    if valid.all():
                        raise
        place = f"{self._text.path}, {self.unit} {objects.filter(~valid)[LINE][0]}"
        raise InputError(f"{place}: is not one JSON object. Write one whole object on each line.")

    def _objects(self) -> Iterator[pl.DataFrame]:
        """The text of each `object`, and its LINE."""
        if self._format:
            yield from self._of_document()
            return
        for line, text in self._text.blocks():
            lines = pl.Series("object", _finite(text).split("\n")).str.strip_chars(" \t\x1a")
            yield lines.to_frame().with_row_index(LINE, line).filter(pl.col("object") != "")

    def _of_document(self) -> Iterator[pl.DataFrame]:
        with scratch_file() as file, cursor() as engine:
            with self._text.open() as stream, file.open("w", encoding="utf-8") as copy:
                shutil.copyfileobj(stream, copy)
            query = "SELECT json::VARCHAR AS object FROM read_json_objects(?, format = ?, maximum_object_size = ?)"
            row = 1
            try:
                table = engine.sql(query, params=[str(file), self._format, LONGEST_LINE])
                for batch in table.to_arrow_reader(FRAME_ROWS):
                    objects = pl.Series("object", [_finite(text or "") for text in batch["object"].to_pylist()])
                    yield objects.to_frame().with_row_index(LINE, row)
                    row += len(objects)
            except (duckdb.InvalidInputException, OSError) as error:
                cause = str(error).partition("\n")[0].replace(str(file), self._text.path)
                raise InputError(f"{self._text.path}: is not JSON; check that it is whole. ({cause})") from None


def _finite(text: str) -> str:
    """Python's json module writes a bare NaN."""
    if "NaN" in text or "Infinity" in text:
        return _NOT_FINITE.sub(lambda found: found[1] + _AS_JSON[found[2]], text)
    return text
