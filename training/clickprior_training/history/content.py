"""The texts and vectors of ads and users, which the catalogue holds once and the history's rows do not repeat."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import polars as pl
from msgspec import json

from clickprior.arrays import Array, join
from clickprior.attributes.content import as_vector
from clickprior.attributes.fields import Column, Record, Side, SideValues, Source
from clickprior.errors import InputError
from clickprior.store.catalogue import ADS, USERS
from clickprior_training.history.catalogue_table import CatalogueTable
from clickprior_training.history.table import History, reaching

SIZE_SAMPLE = 101
"""A vector's size is the commonest among this many of its newest values."""
_KINDS = {"ad": ADS, "user": USERS}


class Content:
    """What the catalogue has for a side's texts and vectors, for the ids in some rows. Each id's is parsed once."""

    def __init__(self, history: History, side: Side, where: pl.Expr) -> None:
        self._side, self._source = side, side.tokens[0].source
        texts = tuple(column for column in side.lists if column.is_text and column.source == self._source)
        self._own = Side((), (), texts, tuple(column for column in side.vectors if column.source == self._source))
        ids: list[str] = []
        parts = [self._own.missing]  # for the ids that the catalogue lacks
        if self._own.columns:
            with reaching(history.url):
                shown = history.rows().filter(where).select(pl.col(f"{self._source}_id").unique()).collect()
            wanted = pl.col("id").is_in(shown.to_series().implode())
            for records in CatalogueTable(history.url).last_listed(_KINDS[self._source], wanted):
                ids += records
                parts.append(self._own.read([{self._source: record} for record in records.values()], stored=True))
        self._values = join(parts)
        self._places = pl.DataFrame({"id": ids}, {"id": pl.String}).with_row_index("place", 1)

    def added_to(self, values: SideValues, frame: pl.DataFrame) -> SideValues:
        """A row's own value wins, as one sent inline did when it was scored."""
        if self._places.is_empty():
            return values
        found = frame.select(id=f"{self._source}_id").join(self._places, on="id", how="left", maintain_order="left")
        places, width = found["place"].fill_null(0).to_numpy(), self._values.items.shape[2]
        values = _widened(values, max(width, values.items.shape[2]))
        for own, column in enumerate(self._own.lists):
            index = self._side.lists.index(column)
            lacking = ~values.items[:, index].any(axis=1)
            values.items[lacking, index, :width] = self._values.items[places[lacking], own]
            values.weights[lacking, index, :width] = self._values.weights[places[lacking], own]
        in_rows = dict(zip(self._side.vectors, self._side.split_vectors(values.vectors), strict=True))
        for column, listed in zip(self._own.vectors, self._own.split_vectors(self._values.vectors), strict=True):
            lacking = np.isnan(in_rows[column][:, 0])
            in_rows[column][lacking] = listed[places[lacking]]
        return values


def _widened(values: SideValues, width: int) -> SideValues:
    def padded(lists: Array) -> Array:
        return np.pad(lists, [(0, 0), (0, 0), (0, width - lists.shape[2])])

    return values._replace(items=padded(values.items), weights=padded(values.weights))


def vector_size(history: History, source: Source, name: str) -> int:
    """Stored values may be of any size, since nothing checks them until a version reads the name."""
    sizes = Counter(islice(_sizes(history, Column(source, name)), SIZE_SAMPLE))
    if not sizes:
        raise InputError(
            f"[{source}] vectors: neither the history nor its catalogue has a value of {name!r}. "
            "Send it with events or in a PUT, or remove it."
        )
    return sizes.most_common(1)[0][0]


def _sizes(history: History, column: Column) -> Iterator[int]:
    for record in _records_with(history, column):
        with suppress(ValueError):
            if (vector := as_vector(record.get(column.name))) is not None:
                yield len(vector)


def _records_with(history: History, column: Column) -> Iterator[Record]:
    """The catalogue's, and then the rows', each with the newest first."""
    quoted = json.encode(column.name).decode()
    if kind := _KINDS.get(column.source):
        has_it = pl.col("entry").str.contains(quoted, literal=True)
        for records in CatalogueTable(history.url).last_listed(kind, has_it):
            yield from records.values()
    objects = pl.col(column.holder)
    has_it = objects.str.contains(f"{quoted}:", literal=True) & ~objects.str.contains(f"{quoted}:null", literal=True)
    with reaching(history.url):
        newest = history.rows().filter(has_it).select("time", objects).top_k(SIZE_SAMPLE, by="time").collect()
    yield from map(json.decode, newest[column.holder])
