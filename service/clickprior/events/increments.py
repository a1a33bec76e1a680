"""From impressions and clicks to the appends that count them in a store."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Tokens, take
from clickprior.counts.cells import CELL
from clickprior.counts.counting import Counts, Events
from clickprior.counts.keys import AD, USER
from clickprior.counts.records import Records, lifetimes, split
from clickprior.events.state import EventState, Stage, impressions_of
from clickprior.store import totals
from clickprior.store.base import Append, Store
from clickprior.store.names import SHARDS, Generation


class Changed(NamedTuple):
    """Shared records as a commit left them."""

    generation: str
    names: Tokens
    records: Records
    total: Array
    read_at: float


class Target(NamedTuple):
    """Where events are counted."""

    store: Store
    generation: Generation
    counts: Counts  # scratch space, for the generation's keys


class Increments:
    """Impressions that have come, with the records that they count in."""

    def __init__(self, states: Mapping[bytes, EventState], click_times: Mapping[bytes, float], target: Target) -> None:
        store, self._generation, counts = target
        shown = {name: state for name, state in states.items() if state.impression}
        self.event_names = list(shown)
        self.stages = np.array([state.stage for state in shown.values()], np.int64)
        self.built_in = np.array([state.built_in for state in shown.values()], np.int64)
        self._impressions = impressions_of(list(shown.values()), len(counts.keys.names))
        self._click_times = np.array([click_times.get(name, 0.0) for name in shown])
        self._counts, self._total_names = counts, totals.copies(totals.TOTAL, store)

        cells = self._impressions["cells"]
        self.has_cell = cells != 0  # [impressions, keys], as are the next two
        self._records = counts.keys.records(cells[:, USER], cells)
        self.shards = self._records % SHARDS if store.sharded else np.zeros_like(self._records)
        versions = self._impressions["version"]
        version_names = (versions + self.shards[:, AD])[versions != 0]
        needed = [self._records[self.has_cell], version_names, np.array(self._total_names, np.uint64)]
        self.needed = np.unique(np.concatenate(needed))  # the records to read before `appends`

    def appends(self, counted: Array, stored: list[bytes | None]) -> list[Append]:
        """`counted` [impressions, keys] is the stage that each cell has had, and `stored` is what `needed` holds."""
        counts, held = self._counts, dict(zip(self.needed.tolist(), stored, strict=True))
        counts.records.clear()
        counts.records.load(self.needed, stored)
        counts.total = totals.total_of([held[name] for name in self._total_names])
        events, sources = self._uncounted(counted)
        added = counts.count(events)

        by_ad = added.cells["name"][:, AD] != 0
        own = self._impressions[sources[by_ad]]
        total_names, total_cells = totals.for_events(
            take(events, by_ad), added.total[by_ad], self.shards[sources[by_ad], AD], own["version"], own["score"]
        )
        counts.records.add(total_names, total_cells)
        has_cell = added.cells["name"] != 0
        records = np.concatenate([self._records[sources][has_cell], total_names])
        cells = np.concatenate([added.cells[has_cell], total_cells], dtype=CELL, casting="no")
        return _appends(self._generation, records, cells, held, counts.records)

    def _uncounted(self, counted: Array) -> tuple[Events, Array]:
        """The events in the order in which they happened, and the impression that each belongs to."""
        times, cells, size = self._impressions["time"], self._impressions["cells"], len(self._impressions)
        lacks_impression = counted < Stage.SHOWN
        lacks_click = (counted < Stage.CLICKED) & (self.stages[:, None] == Stage.CLICKED)
        lacks = np.concatenate([lacks_impression, lacks_click])
        order = np.argsort(np.concatenate([times, np.maximum(times, self._click_times)]), kind="stable")
        order = order[lacks[order].any(axis=1)]
        sources, clicks = order % size, (order >= size).astype(np.float64)
        return Events(times[sources], 1 - clicks, clicks, cells[sources, USER], cells[sources] * lacks[order]), sources

    def changed(self, read_at: float) -> Changed:
        shared = self.has_cell & ~self._counts.keys.table["personal"]
        names = np.unique(self._records[shared])
        return Changed(self._generation.id, names, self._counts.records, self._counts.total, read_at)


def _appends(
    generation: Generation, records: Tokens, cells: Array, held: dict[int, bytes | None], merged: Records
) -> list[Append]:
    """One append for each record. One that would be much longer than it need be is rewritten merged."""
    touched, sizes = np.unique(records, return_counts=True)
    cells = cells.take(np.argsort(records, kind="stable"))
    seen = [held[name] or b"" for name in touched.tolist()]
    stored_sizes = np.fromiter(map(len, seen), np.int64, len(seen)) // CELL.itemsize
    rewrite = stored_sizes + sizes >= 1.3 * merged.headers_of(touched)["size"] + 2
    replaced = [old if rewritten else b"" for old, rewritten in zip(seen, rewrite.tolist(), strict=True)]
    wholes = split(*merged.cells(np.where(rewrite, touched, 0)))
    return list(
        map(Append, generation.records(touched), split(cells, sizes), replaced, wholes, lifetimes(cells, sizes))
    )
