"""The counts as they stood at some moment, so that counting need not start from the first row."""

import io
import math
from collections.abc import Sequence
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
import polars as pl
from msgspec import json

from clickprior.arrays import Array, Tokens
from clickprior.counts.cells import EXPIRES, IDLE_SECONDS
from clickprior.counts.counting import Counts
from clickprior.counts.keys import Key, Keys
from clickprior_training.history.attachments import Attachments, Folder
from clickprior_training.history.table import EVENTS, REWRITTEN, History

FORMAT_VERSION = 1
Purpose = Literal["store", "replay"]
"""One snapshot is kept for each. Either may serve the other's purpose."""


class Cut(NamedTuple):
    """What a snapshot has counted: the impressions and clicks before `time` that had come by `batch`."""

    time: float
    batch: int


NOTHING = Cut(-math.inf, -1)


class Header(NamedTuple):
    history: str | None
    cut: Cut
    keys: list[Key]
    format_version: int = FORMAT_VERSION


class Cells(NamedTuple):
    """Counts in a form that does not depend on how they were laid out in memory."""

    records: Tokens  # of each cell
    cells: Array
    total: Array

    @classmethod
    def of(cls, counts: Counts) -> Cells:
        """Without the cells that had expired by the newest impression."""
        names = counts.records.names()
        cells, sizes = counts.records.cells(names)
        alive = (cells["kind"] & EXPIRES == 0) | (cells["last"] >= counts.total["last"][0] - IDLE_SECONDS)
        return cls(names.repeat(sizes), cells, counts.total)._only(alive)

    def of_keys(self, keys: Keys, wanted: Sequence[Key]) -> Cells:
        kinds = keys.table["kind"][[key in wanted for key in keys.names]]
        return self._only(np.isin(self.cells["kind"] | EXPIRES, kinds | EXPIRES))

    def _only(self, kept: Array) -> Cells:
        return self if kept.all() else Cells(self.records[kept], self.cells[kept], self.total)

    def as_counts(self, keys: Keys, held: Sequence[Key]) -> Counts:
        counts, own = Counts(keys), self.of_keys(keys, held)
        counts.records.adopt(own.records, own.cells)
        counts.total = self.total.copy()
        return counts


def encode(header: Header, cells: Cells) -> memoryview:
    np.savez(content := io.BytesIO(), header=np.array(json.encode(header)), **cells._asdict())
    return content.getbuffer()


def _header(file: BinaryIO) -> Header:
    with np.load(file) as saved:
        return json.decode(saved["header"].item(), type=Header)


def _cells(file: BinaryIO) -> Cells:
    with np.load(file) as saved:
        return Cells(*(saved[name] for name in Cells._fields))


class Snapshot(NamedTuple):
    folder: Folder
    name: str
    header: Header

    @classmethod
    def at(cls, folder: Folder, name: str) -> Snapshot:
        with folder.open(name) as file:
            return cls(folder, name, _header(file))  # type: ignore[arg-type]

    def cells(self) -> Cells:
        with self.folder.open(self.name) as file:
            return _cells(file)  # type: ignore[arg-type]


def inherited(history: History) -> Snapshot | None:
    """The counts of a store of format 1. Unlike the others, this one cannot be worked out again."""
    folder = Attachments(history, "inherited")
    return next((Snapshot.at(folder, name) for name in folder.live()), None)


class Snapshots(Folder):
    def __init__(self, history: History) -> None:
        super().__init__(history, "snapshots")

    def newest(self, keys: Sequence[Key], before: float) -> Snapshot | None:
        """Of those that have these keys, end by `before`, and still agree with the history."""
        found = [Snapshot.at(self, name) for name in self.names() if not name.startswith(".")]
        usable = [own for own in found if set(keys) <= set(own.header.keys) and own.header.cut.time <= before]
        usable.sort(key=lambda own: own.header.cut, reverse=True)
        return next((own for own in usable if self._still_holds(own.header)), None)

    def _still_holds(self, header: Header) -> bool:
        """A late event can be counted on top. An import of older rows would change all that came after them."""
        history, cut = self._history, header.cut
        if (header.history, header.format_version) != (history.id, FORMAT_VERSION):
            return False
        if not (history.mark(REWRITTEN) or 0) <= cut.batch <= history.batch:
            return False
        imported = (pl.col("added_in") > cut.batch) & (pl.col("time") < cut.time) & (pl.col("source") != EVENTS)
        return history.rows().filter(imported).select("time").head(1).collect().is_empty()

    def keep(self, purpose: Purpose, counts: Counts, time: float) -> None:
        history, earlier = self._history, [name for name in self.names() if purpose in name]
        name = f"{purpose}-{history.batch}-{time:.0f}.npz"
        self.write(name, encode(Header(history.id, Cut(time, history.batch), counts.keys.names), Cells.of(counts)))
        self.remove(other for other in earlier if other != name)
