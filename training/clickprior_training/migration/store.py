"""A store of format 1. Its counts become the history's inherited snapshot, since their logs may be gone."""

import math
import time
from collections.abc import AsyncIterator

import numpy as np
from msgspec import Struct, json

from clickprior.counts.cells import CELL
from clickprior.counts.counting import Counts
from clickprior.counts.keys import Key, Keys, sides_for
from clickprior.counts.packing import pack
from clickprior.counts.records import Records
from clickprior.errors import InputError
from clickprior.settings import Settings
from clickprior.store import names, totals
from clickprior.store.base import ANYTHING, CompareAndSet, Store
from clickprior.store.catalogue import ADS
from clickprior.store.names import SHARDS
from clickprior_training.history import catalogue_table, snapshots
from clickprior_training.history.attachments import Attachments
from clickprior_training.history.inheriting import CountedPeriods
from clickprior_training.history.overlaps import Period
from clickprior_training.history.snapshots import Cells, Cut, Header
from clickprior_training.history.table import DIVERGED, INHERITED, REWRITTEN, History
from clickprior_training.migration.catalogue import as_entry

_CELL_BYTES = 144
"""A cell of format 1 is today's without its last fields, which are zero for it."""
_RECORD, _AD, _EVENT, _RECEIPT = b"c", b"a", b"e", b"r"


class _Span(Struct):
    first_time: float
    last_time: float
    rows: int


class Ledger(Struct):
    """The old store's record of itself."""

    id: str
    ready: list[Key]
    spans: list[_Span] = []
    adopted: dict[str, list[int]] = {}
    unfinished: dict[str, object] | None = None


def counted_mark(store_id: str) -> str:
    """A history has this mark if its inherited snapshot includes the events that were logged under that store."""
    return f"inherited-{store_id}"


async def read_ledger(store: Store) -> Ledger | None:
    (stored,) = await store.read([names.METADATA])
    return json.decode(stored, type=Ledger) if stored and json.decode(stored)["format_version"] == 1 else None


async def inherit(store: Store, ledger: Ledger, settings: Settings) -> None:
    history = History.of(settings).created()
    if history.mark(counted_mark(ledger.id)):
        return
    if ledger.unfinished:
        raise InputError("The store has a backfill that is half done. Finish it with the release that began it.")
    if history.size or snapshots.inherited(history):
        raise InputError(
            f"{history.url} was begun without this old store, whose counts cannot be added to it without repeats. "
            "Empty the store, and run `clickprior backfill`."
        )
    now = time.time()
    async for found in _stored(store, _AD):
        entries = {name[len(names.shard_of(name)) + 1 :].decode(): as_entry(value, now) for name, value in found}
        catalogue_table.add_entries(settings, ADS, entries)

    cells = await _cells(store, ledger.ready)
    header = Header(history.id, Cut(math.nextafter(cells.total["last"][0], math.inf), INHERITED), ledger.ready)
    marks = Attachments(history, "inherited").attach("npz", snapshots.encode(header, cells))
    marks |= CountedPeriods(history).add([Period(span.first_time, span.last_time, span.rows) for span in ledger.spans])
    named = [DIVERGED, REWRITTEN, *map(counted_mark, [ledger.id, *ledger.adopted])]
    history.commit(marks=marks | dict.fromkeys(named, history.batch + 1))


async def _stored(store: Store, start: bytes) -> AsyncIterator[list[tuple[bytes, bytes]]]:
    async for found in store.scan(start):
        yield [(name, value) for name, value in zip(found, await store.read(found), strict=True) if value]


async def _cells(store: Store, keys: list[Key]) -> Cells:
    """Of these keys. Each version's totals follow from the event log."""
    records = Records()
    total_copies: dict[int, bytes] = {}
    async for found in _stored(store, _RECORD):
        widened = {int.from_bytes(name[-8:]): _widened(value) for name, value in found}
        total_copies |= {name: cells for name, cells in widened.items() if name // SHARDS * SHARDS == totals.TOTAL}
        records.load(np.array(list(widened), np.uint64), list(widened.values()))
    held = records.names()
    cells, sizes = records.cells(held)
    everything = Cells(held.repeat(sizes), cells, totals.total_of(list(total_copies.values())))
    counts: Counts = everything.as_counts(Keys(keys, *sides_for(keys)), keys)
    return Cells.of(counts)


def _widened(stored: bytes) -> bytes:
    """As today's store would hold it, with a run for each cell, since they may not be merged."""
    old = np.frombuffer(stored, np.uint8).reshape(-1, _CELL_BYTES)
    cells = np.pad(old, [(0, 0), (0, CELL.itemsize - _CELL_BYTES)]).view(CELL)[:, 0]
    return b"".join(pack(cells, np.ones(len(cells))))


async def empty(store: Store) -> None:
    """The ledger goes last, so that a store which is half emptied is still known to be an old one."""
    for start in (_RECORD, _AD, _EVENT, _RECEIPT):
        async for found in store.scan(start):
            await store.commit([CompareAndSet(name, ANYTHING, b"") for name in found])
    await store.commit([CompareAndSet(names.METADATA, ANYTHING, b"")])
