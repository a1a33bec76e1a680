"""Parquet. Numbers and times keep their types, and lists and maps become JSON text, except for vectors."""

import glob
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import duckdb
import orjson
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from clickprior_training.logs.engine import cursor, scratch_file
from clickprior_training.logs.layout import FRAME_ROWS, LINE, plain
from clickprior_training.logs.parts import is_packed, open_part


class _Field(NamedTuple):
    name: str
    sql: str
    is_struct: bool


def _fields(name: str, sql: str, kind: Any) -> Iterator[_Field]:
    """A column, and all that is nested in it."""
    if pa.types.is_struct(kind):
        yield _Field(name, sql, True)
        for place, member in enumerate(kind, 1):
            yield from _fields(f"{name}.{member.name}", f"struct_extract_at({sql}, {place})", member.type)
    else:
        yield _Field(name, sql, False)


def _text_or_hex(sql: str) -> str:
    text = f"try(decode({sql}))"
    return rf"CASE WHEN NOT regexp_matches({text}, '[\x00-\x08\x0e-\x1f]') THEN {text} ELSE lower(hex({sql})) END"


class Parquet:
    unit = "row"

    def __init__(self, path: str) -> None:
        with open_part(path) as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            schema, self.is_empty = file.schema_arrow, not file.metadata.num_rows
        self._path = path
        self._fields = [found for n, top in enumerate(schema, 1) for found in _fields(top.name, f"#{n}", top.type)]

    def names(self) -> list[str]:
        return [field.name for field in self._fields if not field.is_struct]

    def matches(self, name: str) -> list[str]:
        return [field.name for field in self._fields if plain(field.name) == plain(name)]

    @contextmanager
    def _table(self) -> Iterator[duckdb.DuckDBPyRelation]:
        with ExitStack() as stack:
            path = self._path
            if is_packed(path):
                path = str(stack.enter_context(scratch_file()))
                with open_part(self._path) as stream, open(path, "wb") as copy:
                    shutil.copyfileobj(stream, copy)
            yield stack.enter_context(cursor(path)).read_parquet(glob.escape(path), hive_partitioning=False)

    def rows(self, columns: list[str], vectors: Collection[str] = ()) -> Iterator[pl.DataFrame]:
        known = {field.name: field.sql for field in self._fields}
        chosen, row = [known[name] for name in columns] or ["1"], 1
        with self._table() as table:
            kinds = table.select(", ".join(chosen)).types
            chosen = [_text_or_hex(sql) if kind.id == "blob" else sql for sql, kind in zip(chosen, kinds, strict=True)]
            for batch in table.select(", ".join(chosen)).to_arrow_reader(FRAME_ROWS):
                rows = pl.int_range(row, row + batch.num_rows, dtype=pl.UInt32, eager=True)
                values = {name: (_vectors if name in vectors else _flat)(batch[n]) for n, name in enumerate(columns)}
                yield pl.DataFrame({LINE: rows} | values)
                row += batch.num_rows


def _vectors(values: Any) -> pl.Series:
    is_list = pa.types.is_list(values.type) or pa.types.is_fixed_size_list(values.type)
    if is_list and (pa.types.is_floating(values.type.value_type) or pa.types.is_integer(values.type.value_type)):
        return pl.Series(values).cast(pl.List(pl.Float32))
    return _flat(values)


def _flat(values: Any) -> pl.Series:
    if pa.types.is_nested(values.type):
        nested = values.to_pylist(maps_as_pydicts="lossy")
        texts = [None if v is None else orjson.dumps(v, default=str, option=orjson.OPT_NON_STR_KEYS) for v in nested]
        return pl.Series(texts, dtype=pl.Binary).cast(pl.String)
    series = pl.Series(values)
    return series.cast(pl.String) if series.dtype == pl.Null else series
