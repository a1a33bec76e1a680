"""From impressions and clicks to the appends that count them in a store."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Tokens, take
from clickprior.counts.cells import IDLE_SECONDS
from clickprior.counts.counting import Counts, Events
from clickprior.counts.keys import AD, USER, Key
from clickprior.counts.packing import first_run_bytes
from clickprior.counts.records import Records
from clickprior.events.buckets import Buckets
from clickprior.events.impressions import Packer
from clickprior.events.state import EventState, Stage
from clickprior.store import totals
from clickprior.store.base import Append, Store
from clickprior.store.names import SHARDS, Generation

ALWAYS_MERGED_BYTES = 1200
"""A record up to this long is always written whole, because Redis doubles the memory of one that is appended to."""
MOST_GROWTH = 1.3
"""A longer one is written whole once appends have made it so many times as long."""


class Changed(NamedTuple):
    """Shared records as a commit left them."""

    generation: str
    names: Tokens
    records: Records
    total: Array
    read_at: float


class Scratch(NamedTuple):
    counts: Counts  # the records that some events touch, with them counted
    added: Records  # the same records, with those events alone


class Target:
    """Where events are counted."""

    def __init__(self, store: Store, generation: Generation, keys: Sequence[Key]) -> None:
        self.store, self.generation = store, generation
        self.packer, self.buckets = Packer(keys), Buckets(store)
        self._spare: list[Scratch] = []

    @contextmanager
    def scratch(self) -> Iterator[Scratch]:
        """Several commits may be under way, and each has its own."""
        scratch = self._spare.pop() if self._spare else Scratch(Counts(self.packer.keys), Records())
        scratch.counts.records.clear()
        scratch.added.clear()
        try:
            yield scratch
        finally:
            self._spare.append(scratch)


class Increments:
    """Impressions that have come, with the records that they count in."""

    def __init__(self, states: Mapping[bytes, EventState], click_times: Mapping[bytes, float], target: Target) -> None:
        self._generation, self._keys = target.generation, target.packer.keys
        self.routes = [route for route, state in states.items() if state.impression]
        self.states = list(map(states.__getitem__, self.routes))
        self._impressions = target.packer.unpack([state.impression for state in self.states])
        self._clicks = {
            place: click_times.get(self.routes[place], 0.0) for place, state in enumerate(self.states) if state.clicked
        }
        cells, versions = self._impressions.cells, self._impressions.version
        self.has_cell = cells != 0  # [impressions, keys], as are the next two
        self._records = self._keys.records(cells[:, USER], cells)
        self.shards = self._records % SHARDS if target.store.sharded else np.zeros_like(self._records)
        total_names = totals.copies(totals.TOTAL, target.store)
        version_names = (versions + self.shards[:, AD])[versions != 0]
        self._lasting = set(total_names)
        other_names = {*self._records[self.has_cell].tolist(), *version_names.tolist()}
        self._names = [*total_names, *(other_names - self._lasting)]
        self._total_copies = len(total_names)
        self._needed = np.array(self._names, np.uint64)
        self.needed = self._generation.records(self._needed)  # to read before `appends`

    def appends(self, counted: Array, stored: list[bytes | None], scratch: Scratch) -> list[Append]:
        """`counted` [impressions, keys or 1] is the stage that each cell has had, and `stored` what `needed` holds."""
        counts = scratch.counts
        counts.records.load(self._needed, stored)
        counts.total = totals.total_of(stored[: self._total_copies])
        events, sources = self._uncounted(counted)
        added = counts.count(events)
        scratch.added.add(self._records[sources].ravel(), added.cells.ravel())

        by_ad = np.flatnonzero(events.cells[:, AD])
        own = sources[by_ad]
        versions, scores = self._impressions.version[own], self._impressions.score[own]
        of_totals = totals.for_events(
            take(events, by_ad), added.total.take(by_ad), self.shards[own, AD], versions, scores
        )
        for records in (counts.records, scratch.added):
            records.add(*of_totals)
        return self._one_for_each_record(stored, scratch)

    def _uncounted(self, counted: Array) -> tuple[Events, Array]:
        """The events in the order in which they happened, and the impression that each belongs to."""
        times, cells = self._impressions.time, self._impressions.cells
        clicked = np.fromiter(self._clicks, np.int64)
        lacks = np.concatenate([counted < int(Stage.SHOWN), counted[clicked] < int(Stage.CLICKED)])
        moments = np.concatenate([times, np.maximum(times[clicked], list(self._clicks.values()))])
        order = moments.argsort(kind="stable")
        order = order[lacks[order].any(axis=1)]
        sources = np.concatenate([np.arange(len(times)), clicked])[order]
        clicks = (order >= len(times)).astype(np.float64)
        return Events(times[sources], 1 - clicks, clicks, cells[sources, USER], cells[sources] * lacks[order]), sources

    def _one_for_each_record(self, stored: list[bytes | None], scratch: Scratch) -> list[Append]:
        rewritten = [
            not old or len(old) <= ALWAYS_MERGED_BYTES or len(old) > MOST_GROWTH * first_run_bytes(old)
            for old in stored
        ]
        additions = scratch.added.packed(self._needed)
        wholes = scratch.counts.records.packed(self._needed * np.array(rewritten))
        lasting, ttl_seconds = self._lasting, int(IDLE_SECONDS)
        return [
            Append(name, addition, (whole and old) or b"", whole, 0 if number in lasting else ttl_seconds)
            for number, name, addition, old, whole in zip(
                self._names, self.needed, additions, stored, wholes, strict=True
            )
            if addition
        ]

    def changed(self, scratch: Scratch, read_at: float) -> Changed:
        shared = self.has_cell & ~self._keys.table["personal"]
        names = np.fromiter(set(self._records[shared].tolist()), np.uint64)
        return Changed(self._generation.id, names, scratch.counts.records, scratch.counts.total, read_at)
