"""Loading the past into a store: a config's log, and whatever the store lacks of the event log.

The counts are worked out in memory and appended in buckets. Each bucket updates a receipt in the same
commit, so a backfill that was killed writes only the rest when it is run again.
"""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat
from operator import itemgetter

import numpy as np

from clickprior.attributes.values import token
from clickprior.counts.counting import Counts
from clickprior.counts.keys import AD, Key, Keys, with_builtins
from clickprior.counts.records import Records, lifetimes, split
from clickprior.errors import InputError
from clickprior.events.counter import Counter
from clickprior.events.event_log import EventLog
from clickprior.events.intake import SLICE_EVENTS
from clickprior.schemas import Event
from clickprior.settings import Settings
from clickprior.store import catalogue, names, totals, with_store
from clickprior.store.base import Append, CompareAndSet, Store
from clickprior.store.catalogue import ADS, USERS, Kind
from clickprior.store.entries import Entry
from clickprior.store.metadata import MAX_KEYS, Job, Metadata, amend, read_metadata
from clickprior.store.names import SHARDS
from clickprior_training.config import Config
from clickprior_training.history.catalogue import Collector, entries
from clickprior_training.history.coverage import Coverage, bits, span_of
from clickprior_training.history.logged_events import LoggedEvents, batches
from clickprior_training.history.repeats import without
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.rows import Rows
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay.replay import CHUNK_ROWS, DelayQueue

SWITCH_SECONDS = 2.0
"""Long enough for every batch of events that was stamped before a new key was announced to reach the log."""
RECORDS_PER_BUCKET = 500
ENTRIES_PER_COMMIT = 2000
RECEIPT_SECONDS = 30 * 86_400
_RECOUNTED = 1 << MAX_KEYS  # the bit that no key has


@dataclass
class Backfilled:
    rows: int  # new to the store
    known_rows: int
    events: int
    ads: int  # whose attributes changed
    users: int
    new_keys: list[Key]


def backfill(
    config: Config, settings: Settings, progress: Progress = quiet, overlap: str | None = None, repair: bool = False
) -> Backfilled:
    return with_store(settings, lambda store: _Backfill(config, settings, store, progress).run(overlap, repair))


def _collecting(reader: LogReader, *collectors: Collector) -> Iterator[Rows]:
    for frame, rows in reader.frames():
        for collector in collectors:
            collector.add(frame, rows.time)
        yield rows


class _Backfill:
    def __init__(self, config: Config, settings: Settings, store: Store, progress: Progress) -> None:
        self.config, self.settings, self.store, self.progress = config, settings, store, progress
        self.keys = with_builtins(config.keys)

    async def run(self, overlap: str | None, repair: bool) -> Backfilled:
        await read_metadata(self.store)  # fails before the long read if the store is down
        reader = LogReader(self.config)
        of_ads = Collector("ad", self.config.ad, reader.tables.get("ad"))
        of_users = Collector("user", self.config.user, reader.tables.get("user"))
        log = SortedLog(_collecting(reader, of_ads, of_users), self.progress)
        metadata = await self._announce()
        self.places = [metadata.keys.index(key) for key in self.keys]
        self.events = LoggedEvents(self.settings.event_log_url)
        coverage = Coverage(log, metadata.spans, self.places, overlap, counted=self.config.log.time is not None)

        lost_stores = sorted(store for store in self.events.stores - {metadata.id} if store not in metadata.adopted)
        plan = repr((span_of(log, range(log.size)), coverage.owed, self.places, metadata.ready, lost_stores))
        recent_since = time.time() - self.settings.dedupe_hours * 3600 * 0.9
        job = Job(id=f"{token(plan):x}", buckets=0, recent_since=recent_since)
        if metadata.unfinished:
            if metadata.unfinished.id != job.id:
                raise InputError("A backfill of another log or other keys is half done. Run that one again first.")
            job = metadata.unfinished
        self.metadata, self.job = metadata, job

        logged = SortedLog(self.events.rows(self.config.fields, lambda event: True, owed=self._owed))
        records, rows, events = self._count(log, coverage, logged)
        if len(records):
            await self._write(records)
        events += await self._count_recent(repair)
        ads = await self._fill_catalogue(ADS, of_ads)
        users = await self._fill_catalogue(USERS, of_users)

        def finish(metadata: Metadata) -> None:
            metadata.unfinished, metadata.spans = None, coverage.spans_after(metadata.spans)
            metadata.ready = with_builtins([*metadata.ready, *self.keys])
            for store in self.events.stores - {metadata.id}:
                metadata.adopted[store] = sorted({*metadata.adopted.get(store, []), *self.places})

        await amend(self.store, self.keys, finish)
        new_keys = [key for key in self.keys if key not in metadata.ready]
        return Backfilled(rows, log.size - rows, events, ads, users, new_keys)

    async def _announce(self) -> Metadata:
        """From now on the service counts our keys too, and the log says for each event whether it did."""
        metadata = await amend(self.store, self.keys, lambda metadata: metadata.count_from_now(self.keys))
        if not set(self.keys) <= set(metadata.ready):
            await asyncio.sleep(SWITCH_SECONDS)
        return metadata

    def _is_recent_and_lost(self, event: Event) -> bool:
        """Such an event is counted as the service would, which restores its mark: it may yet be repeated or clicked."""
        lost = event["store"] != self.metadata.id and event["store"] not in self.metadata.adopted
        return bool(lost and event["received"] >= self.job.recent_since)

    def _owed(self, event: Event) -> int:
        if self._is_recent_and_lost(event):
            return _RECOUNTED
        if event["store"] == self.metadata.id:
            ready = bits(self.metadata.keys.index(key) for key in self.metadata.ready)
            return bits(self.places) & ~ready & ~((1 << event["keys"]) - 1)  # type: ignore[no-any-return]
        return bits(self.places) & ~bits(self.metadata.adopted.get(event["store"], []))

    def _count(self, log: SortedLog, coverage: Coverage, logged: SortedLog) -> tuple[Records, int, int]:
        """The records to append, and how many new rows and logged impressions are in them.

        Rows that are not owed are replayed all the same, because later expected clicks depend on them.
        """
        debts = (rows.owed[rows.owed != _RECOUNTED] for rows in logged.chunks(0, logged.size, CHUNK_ROWS))
        owed_events = sum(map(np.count_nonzero, debts))
        if not (coverage.owed_rows or owed_events):
            return Records(), 0, 0
        fields, places = self.config.fields, np.array(self.places, np.uint64)
        counts, owed = Counts(Keys(self.keys, fields.viewer_side, fields.ad_side)), Records()
        everything = coverage.owes_everything and not logged.size
        bulk = (r._replace(weight=r.weight * (r.owed != _RECOUNTED)) for r in logged.chunks(0, logged.size, CHUNK_ROWS))
        new_rows = 0

        def own_rows() -> Iterator[Rows]:
            nonlocal new_rows
            for rows in without(coverage.chunks(), logged):
                new_rows += int((rows.owed == bits(self.places)).sum())
                yield rows

        with self.progress("Counting", None) as advance:
            for due in DelayQueue(counts.keys, 0.0).drain(chain(own_rows(), bulk)):
                added = counts.count(due.events, itemise=not everything and bool(due.owed.any()))
                if not everything and due.owed.any():
                    wanted = (due.owed[:, None] >> places & 1 > 0) & (added.cells["name"] != 0)
                    owed.add(counts.keys.records(due.events.user, due.events.cells)[wanted], added.cells[wanted])
                    traffic = totals.TRAFFIC.like(added.total[wanted[:, AD]])
                    owed.add(np.full(len(traffic), totals.TOTAL, np.uint64), traffic)
                advance(len(due.at))
        if everything:
            owed = counts.records
            owed.add(np.array([totals.TOTAL], np.uint64), totals.TRAFFIC.like(counts.total))
        return owed, new_rows, owed_events

    async def _write(self, records: Records) -> None:
        held = records.names()
        if not self.job.buckets:
            self.job.buckets = SHARDS * (1 + len(held) // (SHARDS * RECORDS_PER_BUCKET))
            await amend(self.store, self.keys, lambda metadata: setattr(metadata, "unfinished", self.job))
        buckets = held % self.job.buckets  # a multiple of SHARDS, so a bucket lies in one shard
        order = np.argsort(buckets, kind="stable")
        ends = np.searchsorted(buckets[order], np.arange(1, self.job.buckets, dtype=np.uint64))
        with self.progress("Writing", len(held)) as advance:
            for bucket, part in enumerate(np.split(held[order], ends)):
                cells, sizes = records.cells(part)
                receipt = names.idempotency_key(bucket % SHARDS, f"backfill {self.job.id} {bucket}".encode())
                ttls, nothing = lifetimes(cells, sizes), repeat(b"")
                appends = list(map(Append, names.records(part), split(cells, sizes), nothing, nothing, ttls))
                await self.store.commit([CompareAndSet(receipt, b"", b"1", RECEIPT_SECONDS)], appends)
                advance(len(part))

    async def _count_recent(self, repair: bool) -> int:
        def wanted(event: Event) -> bool:
            own = repair and event["store"] == self.metadata.id and event["received"] >= self.job.recent_since
            return own or self._is_recent_and_lost(event)

        if not repair and self.events.stores <= {self.metadata.id, *self.metadata.adopted}:
            return 0
        counter, counted = Counter(self.store, self.settings.dedupe_hours * 3600), 0
        recent = (event for event in self.events if wanted(event))
        with self.progress("Recounting", None) as advance:
            for events in batches(recent, 200_000):
                for part in batches(iter(sorted(events, key=itemgetter("timestamp"))), SLICE_EVENTS):
                    new = await counter.count(part)
                    counted += sum(
                        fresh and event["type"] == "impression" for fresh, event in zip(new, part, strict=True)
                    )
                    advance(len(part))
        return counted

    async def _fill_catalogue(self, kind: Kind, collector: Collector) -> int:
        """What was put or deleted comes first, so that no older value shows even for a moment."""
        now, party = time.time(), getattr(self.config, kind.source)
        logged: dict[str, Entry] = {}
        for record in EventLog(self.settings.event_log_url, kind.topic).read():
            own_id, entry = catalogue.from_log_record(kind, record)
            if entry.newest_time >= logged.get(own_id, Entry()).newest_time:
                logged[own_id] = entry
        changed = 0
        for source in (iter(logged.items()), entries(collector.facts(now), party, now)):
            while batch := dict(islice(source, ENTRIES_PER_COMMIT)):
                changed += await catalogue.add(self.store, kind, batch, now)
        return changed
