"""What a log and its side tables say of each ad or user, as a frame of dated facts."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

import polars as pl
from msgspec import json

from clickprior.arrays import Array
from clickprior.attributes.values import as_weights
from clickprior.store.entries import Dating, Entry, Fact
from clickprior_training.config import Party
from clickprior_training.logs import columns, vectors
from clickprior_training.logs.files import Frame
from clickprior_training.logs.side_table import SideTable

logger = logging.getLogger("clickprior")
FACTS = pl.Schema({"id": pl.String, "name": pl.String, "value": pl.String, "time": pl.Float64, "assumed": pl.Boolean})
"""A row for each attribute of each id, the id itself included. `time` and `assumed` are those of a `Dating`."""
CHANGING_SHARE, FEWEST_CHANGES = 0.2, 20
"""A column changes from row to row if it differs in this share of the rows whose id came before, and in this many."""
_PENDING_ROWS = 500_000


@dataclass
class _Column:
    """Its newest value for each id, and how often a value has differed from the one before."""

    parts: list[pl.DataFrame] = field(default_factory=list)  # of id, value and time
    repeats: int = 0
    changes: int = 0

    def add(self, values: pl.DataFrame) -> None:
        self.parts.append(values.drop_nulls())
        if sum(part.height for part in self.parts[1:]) > max(_PENDING_ROWS, self.parts[0].height):
            self.newest()

    def newest(self) -> pl.DataFrame:
        rows = pl.concat(self.parts).sort("id", "time", maintain_order=True)
        repeat = pl.col("id") == pl.col("id").shift()
        change = repeat & (pl.col("value") != pl.col("value").shift())
        repeats, changes = rows.select(repeats=repeat.sum(), changes=change.sum()).row(0)
        self.repeats += repeats
        self.changes += changes
        self.parts = [rows.filter(pl.col("id").ne_missing(pl.col("id").shift(-1)))]
        return self.parts[0]

    @property
    def changes_from_row_to_row(self) -> bool:
        return self.changes >= max(FEWEST_CHANGES, CHANGING_SHARE * self.repeats)


class Collector:
    """Of the ads or of the users. It is shown each frame of the log."""

    def __init__(self, source: str, party: Party, table: SideTable | None) -> None:
        self._source, self._party, self._table = source, party, table
        self._columns: dict[str, _Column] = {}
        self._last_time = 0.0
        self._wanted = source == "ad" or bool(party.names)  # a user's id alone says nothing

    def add(self, frame: Frame, times: Array) -> None:
        """A log without times has 0 for them."""
        if not (self._wanted and self._party.id):
            return
        self._last_time = max(self._last_time, float(times.max(initial=0)))
        ids = (columns.user_ids if self._source == "user" else columns.texts)(frame, self._party.id)
        for name, values in self._values(frame, ids).items():
            self._columns.setdefault(name, _Column()).add(pl.DataFrame({"id": ids, "value": values, "time": times}))

    def _values(self, frame: Frame, ids: pl.Series) -> dict[str, pl.Series]:
        values = {"id": ids}
        for name in sorted(self._party.names.intersection(frame.rows.columns)):
            if name in self._party.numbers:
                numbers = columns.numbers(frame, name).clip(-1e308, 1e308)
                values[name] = pl.Series(numbers, nan_to_null=True).cast(pl.String)
            elif name in self._party.categories:
                values[name] = columns.texts(frame, name)
            elif name in self._party.vectors:
                values[name] = vectors.as_json(frame[name])
            else:
                values[name] = frame[name].cast(pl.String).replace("", None)
        return values

    def facts(self, now: float) -> pl.DataFrame:
        """FACTS, sorted by id. A value in the log wins over the table's, as it does in training."""
        found = [pl.DataFrame(schema=FACTS)]
        for name, column in self._columns.items():
            newest = column.newest()
            if column.changes_from_row_to_row:
                self._say_changing(name, column)
            else:
                found.append(newest.with_columns(name=pl.lit(name), assumed=pl.col("time") > now))
        if self._wanted and self._table:
            ids = columns.texts(self._table.frame, self._table.id_name)
            for name, values in self._values(self._table.frame, ids).items():
                listed = pl.DataFrame({"id": ids, "value": values}).drop_nulls()
                found.append(listed.with_columns(name=pl.lit(name), time=self._last_time, assumed=True))
        facts = pl.concat(part.select(FACTS.names()) for part in found)
        facts = facts.unique(["id", "name"], keep="first", maintain_order=True)
        return facts.with_columns(pl.col("time").clip(upper_bound=now)).sort("id", "name")

    def _say_changing(self, name: str, column: _Column) -> None:
        logger.warning(
            "[%s] %s changes from row to row (in %.0f%% of the rows whose %s came before), so the log's values are "
            "not stored. Send it with each request, and move it to [%s].",
            self._source,
            name,
            100 * column.changes / column.repeats,
            self._source,
            "pair" if self._source == "ad" else "context",
        )


def entries(facts: pl.DataFrame, party: Party, read_at: float) -> Iterator[tuple[str, Entry]]:
    """A frame of FACTS as each id's entry."""
    for own_id, rows in groupby(facts.iter_rows(), itemgetter(0)):
        own = [
            Fact(name, _value(party, name, text), Dating(time, read_at, assumed))
            for _, name, text, time, assumed in rows
        ]
        yield own_id, Entry(tuple(own))


def _value(party: Party, name: str, text: str) -> Any:
    if name in party.numbers:
        return float(text)
    if name in party.vectors:
        return json.decode(text)
    return as_weights(text, party.lists[name]) if name in party.lists else text
