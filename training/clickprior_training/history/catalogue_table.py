"""The catalogue's durable copy: a Delta table beside the impressions, from which a store's entries are restored.

A change appends the id's whole entry, so of an id's rows only that of the newest batch counts. A deleted ad also keeps
its last entry, from which its impressions get their texts and vectors.
"""

import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import compress, islice
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake
from deltalake.exceptions import TableNotFoundError
from msgspec import DecodeError, Struct, json

from clickprior import files
from clickprior.attributes.fields import Record
from clickprior.errors import InputError
from clickprior.events.event_log import EventLog
from clickprior.settings import Settings
from clickprior.store import catalogue, names, with_store
from clickprior.store.base import ANYTHING, CompareAndSet, Store
from clickprior.store.catalogue import ADS, USERS, Kind
from clickprior.store.entries import Entry, merge
from clickprior_training.config import Party
from clickprior_training.history.catalogue import entries as entries_of
from clickprior_training.history.table import PRUNED_BEFORE, WRITER, History, patiently, reaching, storage_options
from clickprior_training.history.tombstones import Tombstones

COLUMNS = pl.Schema(
    {
        "id": pl.String,
        "entry": pl.String,  # an `Entry`, as JSON
        "changed": pl.Float64,  # Unix seconds
        "batch": pl.Int64,
        "kind": pl.String,  # "ads" or "users"
    }
)
MAX_FILES = 32
"""Of one kind. With more, they are rewritten with one row for each id."""
ENTRIES_PER_BATCH, ENTRIES_PER_STORE_COMMIT = 200_000, 2000
POSITION = names.in_every_shard(b"position in the catalogue")[0]

_PROPERTIES = {"delta.dataSkippingStatsColumns": "changed,batch", "delta.logRetentionDuration": "interval 1 days"}
"""The table's log has the ranges of these columns only, and so never holds an id."""
_ARROW_SCHEMA = pl.DataFrame(schema=COLUMNS).to_arrow(compat_level=pl.CompatLevel.oldest()).schema
_IS_LISTED = ~pl.col("entry").str.starts_with("[[]")
_decode_entry = json.Decoder(Entry).decode


class Restored(NamedTuple):
    """How many had their attributes changed."""

    ads: int
    users: int


class _Position(Struct):
    """How much of the table a store has been given."""

    table_id: str
    batch: int
    attempt: str = ""  # of a restoration that has begun


class CatalogueTable:
    """The table as it stood when this was made. One that is not there yet is empty."""

    def __init__(self, history_url: str) -> None:
        self.history_url, self.url = history_url, f"{history_url}/catalogue"
        self._system, self._root, self._local = files.locate(self.url)
        self._options = storage_options(self.url)
        self.table: DeltaTable | None = None
        with reaching(self.url), suppress(TableNotFoundError):  # its first commit was cut short
            if self._system.exists(f"{self._root}/_delta_log"):
                self.table = DeltaTable(self.url, storage_options=self._options)

    @property
    def batch(self) -> int:
        """The newest."""
        return (self.table.transaction_version("batch") if self.table else None) or 0

    def paths(self, kind: Kind) -> set[str]:
        """Of the files in use, from the table's folder."""
        tails = (uri.rsplit("/", 2)[1:] for uri in (self.table.file_uris() if self.table else []))
        return {f"{folder}/{name}" for folder, name in tails if folder == f"kind={kind.topic}"}

    def newest(self, kind: Kind, where: pl.Expr | None = None) -> pl.LazyFrame:
        """Of the rows that match, each id's newest."""
        if not self.table or not self.paths(kind):
            return pl.LazyFrame(schema=COLUMNS)
        rows = pl.scan_delta(self.table, storage_options=self._options).filter(kind=kind.topic).select(*COLUMNS)
        rows = rows if where is None else rows.filter(where)
        return rows.join(rows.group_by("id").agg(pl.max("batch")), on=["id", "batch"], how="semi")

    def last_listed(self, kind: Kind, where: pl.Expr) -> Iterator[dict[str, Record]]:
        """The attributes by id, a few at a time and the newest first. Those of a deleted one are the last it had."""
        with reaching(self.url):
            rows = self.newest(kind, where & _IS_LISTED).sort("batch", "id", descending=True)
            for frame in rows.select("id", "entry").collect().iter_slices(ENTRIES_PER_STORE_COMMIT):
                yield {own_id: _decode_entry(entry).attributes() for own_id, entry in frame.iter_rows()}

    def add(self, kind: Kind, entries: Mapping[str, Entry]) -> None:
        """Merge these into the table's, as one batch. Nothing is written if nothing changes."""
        with reaching(self.url):
            held = dict(self.newest(kind, _among(entries)).select("id", "entry").collect().iter_rows())
        changed = {}
        for own_id, entry in entries.items():
            before = _decode_entry(held[own_id]) if own_id in held else Entry()
            after = merge(before, entry)
            if catalogue.substance(after) != catalogue.substance(before):
                changed[own_id] = json.encode(after).decode()
        if changed:
            rows = pl.DataFrame({"id": list(changed), "entry": list(changed.values())})
            dated = rows.with_columns(changed=time.time(), batch=self.batch + 1, kind=pl.lit(kind.topic))
            self._commit([dated], mode="append")

    def compact(self, kind: Kind, without: Collection[str] = ()) -> None:
        """Keep each id's newest row, and a deleted one's last entry, and leave no other in any file."""
        if not self.table:
            return
        with reaching(self.url):
            found = self._system.find(f"{self._root}/kind={kind.topic}")
            unused = {"/".join(path.rsplit("/", 2)[1:]) for path in found} - self.paths(kind)
            others = ~_among(without)
            rows = [self.newest(kind, others & _IS_LISTED), self.newest(kind, others).filter(~_IS_LISTED)]
            kept = pl.concat(rows).collect_batches(chunk_size=ENTRIES_PER_BATCH)
            after = self._commit(kept, mode="overwrite", predicate=f"kind = '{kind.topic}'")
            after.vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)
            # A full vacuum would also take files that a writer is about to commit. Whoever wrote these is overtaken.
            for path in unused:
                with suppress(FileNotFoundError):
                    self._system.rm_file(f"{self._root}/{path}")

    def _commit(self, frames: Iterable[pl.DataFrame], **how: Any) -> DeltaTable:
        """Write batch `self.batch + 1`, all of it or nothing, or raise `Overtaken`."""
        tables = (frame.cast(COLUMNS).to_arrow(compat_level=pl.CompatLevel.oldest()) for frame in frames)
        batches = (batch for table in tables for batch in table.to_batches())
        transactions = [Transaction("batch", self.batch + 1)]  # two writers of one batch conflict
        with reaching(self.url):
            table = DeltaTable(self.url, self.table.version(), self._options) if self.table else self._create()
            write_deltalake(
                table,
                pa.RecordBatchReader.from_batches(_ARROW_SCHEMA, batches),
                writer_properties=WRITER,
                commit_properties=CommitProperties(max_commit_retries=0, app_transactions=transactions),
                **how,
            )
            CatalogueTable(self.history_url)._sync_since(self)
        return table

    def _create(self) -> DeltaTable:
        """The first version, whoever has made it."""
        DeltaTable.create(
            self.url,
            _ARROW_SCHEMA,
            mode="ignore",
            partition_by="kind",
            configuration=_PROPERTIES,
            storage_options=self._options,
        )
        return DeltaTable(self.url, 0, self._options)

    def _sync_since(self, earlier: CatalogueTable) -> None:
        """Delta Lake leaves new files in the page cache, and what they replace is about to be deleted."""
        if not (self._local and self.table):
            return
        versions = range(earlier.table.version() if earlier.table else 0, self.table.version() + 1)
        written = [Path(self._root, path) for kind in (ADS, USERS) for path in self.paths(kind) - earlier.paths(kind)]
        written += [Path(self._root, f"_delta_log/{version:020}.json") for version in versions]
        for path in [*written, *{path.parent for path in written}, Path(self._root), Path(self._root).parent]:
            files.sync(path)


def _among(ids: Iterable[str]) -> pl.Expr:
    return pl.col("id").is_in(pl.Series(list(ids), dtype=pl.String).implode())


def _change(settings: Settings, change: Callable[[CatalogueTable], None]) -> None:
    """Entries may be merged in any order, so a change that was overtaken is simply made again."""
    patiently(lambda: change(CatalogueTable(settings.history_url)))


def _add(settings: Settings, kind: Kind, entries: Iterator[tuple[str, Entry]]) -> None:
    """An id may come more than once."""

    def compact_if_due(table: CatalogueTable) -> None:
        if len(table.paths(kind)) > MAX_FILES:
            table.compact(kind)

    while True:
        batch: dict[str, Entry] = {}
        for own_id, entry in islice(entries, ENTRIES_PER_BATCH):
            batch[own_id] = merge(batch[own_id], entry) if own_id in batch else entry
        if not batch:
            return
        _change(settings, partial(CatalogueTable.add, kind=kind, entries=batch))
        _change(settings, compact_if_due)


def add_entries(settings: Settings, kind: Kind, entries: Mapping[str, Entry]) -> None:
    _add(settings, kind, iter(entries.items()))


def add_records(settings: Settings, kind: Kind, records: Iterable[Mapping[str, Any]]) -> None:
    """PUTs and DELETEs, as the event log holds them. The DELETEs get a later batch, so that what was put has a row."""
    deletions = []

    def puts() -> Iterator[tuple[str, Entry]]:
        for record in records:
            own_id, entry = catalogue.from_log_record(kind, record)
            if entry.facts:
                yield own_id, entry
            else:
                deletions.append((own_id, entry))

    _add(settings, kind, puts())
    _add(settings, kind, iter(deletions))


def add_facts(settings: Settings, kind: Kind, facts: pl.DataFrame, party: Party) -> None:
    """What a `Collector` found in a log."""
    _add(settings, kind, entries_of(facts, party, time.time()))


def fold_catalogue(settings: Settings) -> None:
    """Move the PUTs and DELETEs from the event log to the table. Folding a file twice changes nothing."""
    for kind in (ADS, USERS):
        log = EventLog(settings.event_log_url, kind.topic)
        if sealed := log.seal():
            add_records(settings, kind, (record for file in sealed for record in _parse(file.path, log.content(file))))
            log.remove(sealed)


def _parse(path: str, content: bytes) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(content.splitlines(), 1):
        try:
            yield json.decode(line)
        except DecodeError, UnicodeError:
            raise InputError(f"{path}, line {number}: is damaged. Restore it, or delete the line.") from None


def erase_users(settings: Settings, ids: Collection[str]) -> None:
    """From the event log, from every file of the table, and from the store."""
    fold_catalogue(settings)
    _change(settings, partial(CatalogueTable.compact, kind=USERS, without=ids))
    with_store(settings, lambda store: _delete(store, map(USERS.name, ids)))


async def _delete(store: Store, entry_names: Iterator[bytes]) -> None:
    while batch := list(islice(entry_names, ENTRIES_PER_STORE_COMMIT)):
        await store.commit([CompareAndSet(name, ANYTHING, b"") for name in batch])


async def restore(settings: Settings, store: Store, whole: bool) -> Restored:
    """Give the store what has changed since it was last restored, or everything."""
    table = CatalogueTable(settings.history_url)
    if not table.table:
        return Restored(0, 0)
    table_id = str(table.table.metadata().id)
    (stored,) = await store.read([POSITION])
    position = json.decode(stored, type=_Position) if stored else None
    after = position.batch if position and position.table_id == table_id and not whole else 0
    if after == table.batch:
        return Restored(0, 0)
    after = after if after < table.batch else 0  # the table is from an older backup

    begun = json.encode(_Position(table_id, after, secrets.token_hex(6)))
    if await store.commit([CompareAndSet(POSITION, stored or b"", begun)]):  # it changed, or the store was emptied
        return await restore(settings, store, whole)
    if not after:
        await _delete_erased(store, Tombstones(History.of(settings)))
    restored = Restored(*[await _restore_kind(table, store, kind, after) for kind in (ADS, USERS)])
    # A store that was emptied meanwhile no longer holds `begun`, and is given everything the next time.
    await store.commit([CompareAndSet(POSITION, begun, json.encode(_Position(table_id, table.batch)))])
    return restored


async def _delete_erased(store: Store, erased: Tombstones) -> None:
    """A store that was not in use at the time still has their entries. What was put since then is in the table."""
    if not len(erased.users):
        return
    async for entry_names in store.scan(b"u"):
        ids = pl.Series([name.removeprefix(names.shard_of(name) + b"u").decode() for name in entry_names])
        await _delete(store, compress(entry_names, erased.erased_at(ids).is_not_null()))


async def _restore_kind(table: CatalogueTable, store: Store, kind: Kind, after: int) -> int:
    now, changed = time.time(), 0
    with reaching(table.url):
        rows = _alive(table.newest(kind, pl.col("batch") > after), table.history_url, kind, now)
        for frame in rows.select("id", "entry").collect_batches(chunk_size=ENTRIES_PER_STORE_COMMIT):
            entries = {own_id: _decode_entry(entry) for own_id, entry in frame.iter_rows()}
            changed += await catalogue.add(store, kind, entries, now)
    return changed


def _alive(rows: pl.LazyFrame, history_url: str, kind: Kind, now: float) -> pl.LazyFrame:
    """Without those that a store would have let expire: neither changed nor shown for their whole lifetime."""
    since = now - kind.ttl_seconds
    recent = pl.col("changed") >= since
    if rows.select(recent.all()).collect().item():
        return rows
    history = History(history_url)
    if (history.mark(PRUNED_BEFORE) or 0) > since:  # the impressions that kept one alive may be gone
        return rows
    lately = history.rows().filter((pl.col("time") >= since) | (pl.col("received") >= since))
    shown = lately.select(pl.col(f"{kind.source}_id").drop_nulls().unique()).collect().to_series()
    return rows.filter(recent | pl.col("id").is_in(shown.implode()))
