"""Reading what a batch needs of the store, in one round trip once its ads are known."""

import time
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Tokens
from clickprior.counts.batch import BatchCells, cell_names, stale_names, viewer_names
from clickprior.counts.cells import CELL
from clickprior.counts.keys import USER
from clickprior.counts.records import Records, split
from clickprior.scoring.batch import Batch
from clickprior.scoring.shared_reads import SharedReads
from clickprior.store import names, totals
from clickprior.store.names import Generation
from clickprior.store.watch import Watch

FRESH_SECONDS = 0.9
"""How long a worker keeps an ad's counts and attributes. A user's counts are read for every request."""
MAX_RECORDS = 500_000
_UNREAD = Records()
_TOTALS = totals.TOTAL + np.arange(names.SHARDS, dtype=np.uint64)


class Found(NamedTuple):
    batch: Batch  # with its users' stored attributes
    cells: BatchCells  # good until the next `await`
    degraded: bool
    waited_seconds: float


class Lookup:
    def __init__(self, reads: SharedReads, watch: Watch) -> None:
        self._reads, self._watch = reads, watch
        self._users = Records()
        self._start_on(watch.generation)

    def _start_on(self, generation: Generation) -> None:
        self._generation, self._shared = generation, Records()
        self._total, self._total_read_at = np.zeros(1, CELL), 0.0

    def _shared_records(self) -> Records:
        if len(self._shared) > MAX_RECORDS:
            self._shared = Records()
        return self._shared

    async def find(self, batch: Batch) -> Found:
        """Also brings the batch's ads up to date with the catalogue."""
        while True:
            if self._generation.id != self._watch.generation.id:
                self._start_on(self._watch.generation)
            if found := await self._find_in(self._generation, batch):
                return found

    async def _find_in(self, generation: Generation, batch: Batch) -> Found | None:
        """None if the store turns out to have moved on to another generation."""
        ads, keys, shared = batch.ads, batch.ads.model.features.keys, self._shared_records()
        viewers, viewer_hashes = len(batch.requests), keys.viewer_hashes(batch.viewers.tokens)
        cells, revision = cell_names(keys, viewer_hashes, ads.hashes, batch.ad_rows, batch.owners), ads.revision

        started = time.monotonic()
        fresh_since = max(started - FRESH_SECONDS, 0.0)
        stale = stale_names(keys, shared, cells, fresh_since)
        entries = ads.catalogue.stale(ads.entries.take(batch.ad_rows), fresh_since)
        records = generation.records(np.concatenate([cells[USER, :viewers], stale]))
        user_ids = batch.incomplete_users()
        ad_names = map(ads.catalogue.names.__getitem__, entries.tolist())
        total_names = generation.records(_TOTALS) if self._total_read_at <= fresh_since else []
        stored = await self._reads.read([*records, *ad_names, *total_names, *map(names.user, user_ids), names.METADATA])
        if stored:
            self._watch.see(stored.pop())
            if not generation.id == self._generation.id == self._watch.generation.id:
                return None
        waited_seconds, degraded = time.monotonic() - started, stored is None or self._watch.behind
        if stored and len(stale):
            shared.load(stale, stored[viewers : len(records)], started)
        if stored and len(entries):
            ads.catalogue.update(entries, stored[len(records) : len(records) + len(entries)], started)
        if stored and total_names:
            self._keep_total(totals.total_of(stored[len(records) + len(entries) :][: len(total_names)]), started)

        ads.encode(batch.ad_rows)
        renamed = ads.revision != revision
        if stored and user_ids and any(user_entries := stored[-len(user_ids) :]):
            batch = batch.with_users(dict(zip(user_ids, user_entries, strict=True)))
            as_sent, viewer_hashes = viewer_hashes, keys.viewer_hashes(batch.viewers.tokens)
            renamed |= not np.array_equal(as_sent, viewer_hashes)
        if renamed:  # attributes that have just been read may name other counts, which take a second trip if stale
            cells = cell_names(keys, viewer_hashes, ads.hashes, batch.ad_rows, batch.owners)
            if stored and len(stale := stale_names(keys, shared, cells, fresh_since)):
                again = time.monotonic()
                degraded |= not await self._read_into(generation, shared, stale)
                waited_seconds += time.monotonic() - again

        if stored:
            self._users.load(viewer_names(viewers), stored[:viewers], time.monotonic())
        users = self._users if stored else _UNREAD
        found = BatchCells(
            keys.table, cells, batch.owners, batch.times, viewer_hashes, shared.arrays, users.arrays, self._total
        )
        return Found(batch, found, degraded, waited_seconds)

    async def _read_into(self, generation: Generation, shared: Records, stale: Tokens) -> bool:
        started = time.monotonic()
        if stored := await self._reads.read(generation.records(stale)):
            shared.load(stale, stored, started)
        return stored is not None

    def _keep_total(self, total: Array, read_at: float) -> None:
        if read_at >= self._total_read_at:
            self._total, self._total_read_at = total, read_at

    def take_over(self, generation: str, changed: Tokens, records: Records, total: Array, read_at: float) -> None:
        """Shared records that this worker has just counted, so that its own events show at once."""
        if generation != self._generation.id:
            return
        self._shared_records().load(changed, split(*records.cells(changed)), read_at)
        self._keep_total(total, read_at)
