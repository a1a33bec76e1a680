"""Reading what a batch needs of the store, in one round trip once its ads are known."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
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
"""How long a worker keeps an ad's counts, and the catalogue's revisions. A user's counts are read for every request."""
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


class _Read(NamedTuple):
    users: list[bytes | None]  # their records
    ad_entries: list[bytes | None]
    user_entries: list[bytes | None]


@dataclass(slots=True)
class _Trip:
    """One try at finding what a batch needs."""

    generation: Generation
    shared: SharedCells
    started: float
    held: ExitStack  # releases the rows of `shared`
    waited_seconds: float = 0.0

    @property
    def fresh_since(self) -> float:
        return max(self.started - FRESH_SECONDS, 0.0)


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
        catalogue_changes: int | None = self._revisions.changes
        while True:
            if self._generation.id != self._watch.generation.id:
                self._start_on(self._watch.generation)
            with ExitStack() as held:
                trip = _Trip(self._generation, self._shared, time.monotonic(), held)
                if found := await self._find(batch, trip, catalogue_changes):
                    return found
            catalogue_changes = None

    async def _find(self, batch: Batch, trip: _Trip, catalogue_changes: int | None) -> Found | None:
        """None if the store turns out to be on another generation, or its catalogue past `catalogue_changes`."""
        ads, keys = batch.ads, batch.ads.model.features.keys
        wanted = ads.wanted(batch.sent, batch.ad_rows, self._revisions.entries_fresh_since(trip.started))
        named, ads_revision = _name_cells(batch, trip), ads.revision
        user_ids = batch.incomplete_users()
        read = await self._read(trip, named, wanted.names, user_ids)
        if not trip.generation.id == self._generation.id == self._watch.generation.id:
            return None
        if catalogue_changes not in (None, self._revisions.changes):
            return None

        entries: list[bytes | None] = read.ad_entries if read else [None] * len(wanted.names)
        if entries:
            ads.update(batch.sent, batch.ad_rows, wanted, entries, trip.started if read else 0.0)
        renamed, degraded = ads.revision != ads_revision, read is None or self._watch.behind
        if read and any(read.user_entries):
            batch = batch.with_users(dict(zip(user_ids, read.user_entries, strict=True)))
            renamed |= not np.array_equal(named.viewer_hashes, keys.viewer_hashes(batch.viewers.tokens))
        if renamed:  # attributes that have just been read may name other counts, which take a second trip if stale
            named = _name_cells(batch, trip)
            if read and len(named.stale_names):
                degraded |= not await self._read_cells(trip, named)

        if read:
            self._users.load(viewer_names(len(batch.requests)), read.users, time.monotonic())
        cells = BatchCells(
            keys=keys.table,
            names=named.names,
            owners=batch.owners,
            times=batch.times,
            viewer_hashes=named.viewer_hashes,
            shared_rows=named.rows,
            shared_slots=trip.shared.slots.table,
            shared_pool=trip.shared.pool,
            users=(self._users if read else _UNREAD).arrays,
            total=self._total,
        )
        return Found(batch, cells, wanted.places, entries, degraded, trip.waited_seconds)

    async def _read(self, trip: _Trip, named: _Named, ad_names: list[bytes], user_ids: list[str]) -> _Read | None:
        """What all batches share is kept here, and the rest is returned. None if the store did not answer."""
        viewers = len(named.viewer_hashes)
        groups = [
            trip.generation.records(np.concatenate([named.names[USER, :viewers], named.stale_names])),
            ad_names,
            list(map(names.user, user_ids)),
            trip.generation.records(_TOTALS) if self._total_read_at <= trip.fresh_since else [],
            self._revisions.names_to_read(trip.fresh_since),
            [names.METADATA],
        ]
        if (stored := await self._ask(trip, list(chain.from_iterable(groups)))) is None:
            return None
        bounds = pairwise(accumulate(map(len, groups), initial=0))
        records, ad_entries, user_entries, total, revisions, metadata = (stored[start:stop] for start, stop in bounds)
        self._watch.see(*metadata)
        if len(named.stale_names):
            trip.shared.load(named.stale_rows, named.stale_names, records[viewers:], trip.started)
        if total and trip.generation.id == self._generation.id:
            self._keep_total(totals.total_of(total), trip.started)
        if revisions:
            self._revisions.see(revisions, trip.started)
        return _Read(records[:viewers], ad_entries, user_entries)

    async def _read_cells(self, trip: _Trip, named: _Named) -> bool:
        if stored := await self._ask(trip, trip.generation.records(named.stale_names)):
            trip.shared.load(named.stale_rows, named.stale_names, stored, trip.started)
        return stored is not None

    async def _ask(self, trip: _Trip, wanted: list[bytes]) -> list[bytes | None] | None:
        asked = time.monotonic()
        stored = await self._reads.read(wanted)
        trip.waited_seconds += time.monotonic() - asked
        return stored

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


def _name_cells(batch: Batch, trip: _Trip) -> _Named:
    keys, shared = batch.ads.model.features.keys, trip.shared
    viewer_hashes = keys.viewer_hashes(batch.viewers.tokens)
    cells = cell_names(keys, viewer_hashes, batch.ads.hashes, batch.ad_rows, batch.owners)
    rows = shared.slots.claim(cells * keys.is_shared[:, None])
    trip.held.callback(shared.slots.release, rows)
    stale = shared.slots.stale(rows, np.full(1, trip.fresh_since))
    return _Named(viewer_hashes, cells, rows, rows.take(stale), cells.take(stale))
