"""Reading what a batch needs of the store, in one round trip once its ads are known."""

import time
from contextlib import ExitStack
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Tokens
from clickprior.counts.batch import BatchCells, cell_names, viewer_names
from clickprior.counts.cells import CELL
from clickprior.counts.keys import USER
from clickprior.counts.records import Records
from clickprior.scoring.batch import Batch
from clickprior.scoring.revisions import Revisions
from clickprior.scoring.shared_cells import SharedCells
from clickprior.scoring.shared_reads import SharedReads
from clickprior.store import names, totals
from clickprior.store.names import Generation
from clickprior.store.watch import Watch

FRESH_SECONDS = 0.9
"""How long a worker keeps an ad's counts and attributes. A user's counts are read for every request."""
_UNREAD = Records()
_TOTALS = totals.TOTAL + np.arange(names.SHARDS, dtype=np.uint64)


class Found(NamedTuple):
    batch: Batch  # with its users' stored attributes
    cells: BatchCells  # good until the next `await`
    read_places: Array  # of the ads whose catalogue entries were read
    entries: list[bytes | None]
    degraded: bool
    waited_seconds: float


class _Named(NamedTuple):
    """The cells that a batch names. It holds the rows of the shared ones."""

    viewer_hashes: Tokens
    names: Tokens  # [keys, ads]
    rows: Array  # [keys, ads]
    stale_rows: Array
    stale_names: Tokens


class Lookup:
    def __init__(self, reads: SharedReads, watch: Watch) -> None:
        self._reads, self._watch = reads, watch
        self._users, self._revisions = Records(), Revisions()
        self._start_on(watch.generation)

    def _start_on(self, generation: Generation) -> None:
        self._generation, self._shared = generation, SharedCells()
        self._total, self._total_read_at = np.zeros(1, CELL), 0.0

    async def find(self, batch: Batch) -> Found:
        """Also brings the batch's ads up to date with the catalogue."""
        is_first = True
        while True:
            if self._generation.id != self._watch.generation.id:
                self._start_on(self._watch.generation)
            with ExitStack() as held:
                if found := await self._find_in(self._generation, self._shared, batch, held, is_first):
                    return found
            is_first = False

    async def _find_in(
        self, generation: Generation, shared: SharedCells, batch: Batch, held: ExitStack, may_start_again: bool
    ) -> Found | None:
        """None if the store turns out to have moved on to another generation, or its catalogue to have changed."""
        ads, viewers, started = batch.ads, len(batch.requests), time.monotonic()
        fresh_since = max(started - FRESH_SECONDS, 0.0)
        wanted = ads.wanted(batch.sent, batch.ad_rows, self._revisions.entries_fresh_since(started))
        revision, catalogue_changes = ads.revision, self._revisions.changes
        named = _name_cells(batch, shared, fresh_since, held)
        user_ids = batch.incomplete_users()
        groups = [
            generation.records(np.concatenate([named.names[USER, :viewers], named.stale_names])),
            wanted.names,
            generation.records(_TOTALS) if self._total_read_at <= fresh_since else [],
            self._revisions.names_to_read(fresh_since),
            list(map(names.user, user_ids)),
            [names.METADATA],
        ]
        asked = time.monotonic()
        stored = await self._reads.read(list(chain.from_iterable(groups)))
        waited_seconds = time.monotonic() - asked

        if stored is None:
            entries: list[bytes | None] = [None] * len(wanted.names)
        else:
            stops = accumulate(map(len, groups), initial=0)
            records, entries, total, revisions, user_entries, (metadata,) = (stored[a:b] for a, b in pairwise(stops))
            self._watch.see(metadata)
            if revisions:
                self._revisions.see(revisions, started)
            if not generation.id == self._generation.id == self._watch.generation.id:
                return None
            if self._revisions.changes != catalogue_changes and may_start_again:
                return None
            if len(named.stale_names):
                shared.load(named.stale_rows, named.stale_names, records[viewers:], started)
            if total:
                self._keep_total(totals.total_of(total), started)
        degraded = stored is None or self._watch.behind
        if entries:
            ads.update(batch.sent, batch.ad_rows, wanted, entries, started if stored else 0.0)

        renamed = ads.revision != revision
        if stored and any(user_entries):
            batch = batch.with_users(dict(zip(user_ids, user_entries, strict=True)))
            viewer_hashes = ads.model.features.keys.viewer_hashes(batch.viewers.tokens)
            renamed |= not np.array_equal(named.viewer_hashes, viewer_hashes)
        if renamed:  # attributes that have just been read may name other counts, which take a second trip if stale
            named = _name_cells(batch, shared, fresh_since, held)
            if stored and len(named.stale_names):
                asked = time.monotonic()
                degraded |= not await self._read_into(generation, shared, named)
                waited_seconds += time.monotonic() - asked

        if stored:
            self._users.load(viewer_names(viewers), records[:viewers], time.monotonic())
        cells = BatchCells(
            ads.model.features.keys.table,
            named.names,
            batch.owners,
            batch.times,
            named.viewer_hashes,
            named.rows,
            shared.slots.table,
            shared.pool,
            (self._users if stored else _UNREAD).arrays,
            self._total,
        )
        return Found(batch, cells, wanted.places, entries, degraded, waited_seconds)

    async def _read_into(self, generation: Generation, shared: SharedCells, named: _Named) -> bool:
        started = time.monotonic()
        if stored := await self._reads.read(generation.records(named.stale_names)):
            shared.load(named.stale_rows, named.stale_names, stored, started)
        return stored is not None

    def _keep_total(self, total: Array, read_at: float) -> None:
        if read_at >= self._total_read_at:
            self._total, self._total_read_at = total, read_at

    def note_changed_ads(self) -> None:
        """A worker sees its own writes at once."""
        self._revisions.note_own_write()

    def take_over(self, generation: str, changed: Tokens, records: Records, total: Array, read_at: float) -> None:
        """Shared records that this worker has just counted, so that its own events show at once."""
        if generation != self._generation.id:
            return
        self._shared.take_over(changed, records, read_at)
        self._keep_total(total, read_at)


def _name_cells(batch: Batch, shared: SharedCells, fresh_since: float, held: ExitStack) -> _Named:
    keys = batch.ads.model.features.keys
    viewer_hashes = keys.viewer_hashes(batch.viewers.tokens)
    cells = cell_names(keys, viewer_hashes, batch.ads.hashes, batch.ad_rows, batch.owners)
    rows = shared.slots.claim(cells * keys.is_shared[:, None])
    held.callback(shared.slots.release, rows)
    stale = shared.slots.stale(rows, np.full(1, fresh_since))
    return _Named(viewer_hashes, cells, rows, rows.take(stale), cells.take(stale))
