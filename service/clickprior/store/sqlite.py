"""The embedded store: one SQLite file that any number of local processes share."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import astuple

from clickprior.errors import InputError, Unavailable
from clickprior.store.base import ANYTHING, MARK_BYTES, SEALED, Append, CompareAndSet, Eviction, Splice, Update
from clickprior.store.names import in_every_shard

_NAMES_PER_QUERY = 10_000
_NAMES_PER_SCAN = 2000
_SCAN = "SELECT name FROM records WHERE name >= ? AND name < ? AND NOT ifnull(expires < ?, 0) ORDER BY name LIMIT ?"
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS records (name BLOB PRIMARY KEY, value BLOB NOT NULL, expires REAL);
CREATE INDEX IF NOT EXISTS expiring ON records (expires) WHERE expires IS NOT NULL;
"""


class SqliteStore:
    """Reads never wait for a writer, so they run in place. Writes wait for the disk in a thread."""

    sharded = False

    def __init__(self, path: Path) -> None:
        self._writing = ThreadPoolExecutor(1, "clickprior-sqlite")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._reader, self._writer = (
                sqlite3.connect(path, timeout=10, isolation_level=None, check_same_thread=False) for _ in range(2)
            )
            self._writer.executescript(_SCHEMA + "PRAGMA synchronous = FULL; PRAGMA cache_size = -65536;")
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"{path}: cannot be opened as the embedded store ({error}). Check --data-dir.") from None

    async def read(self, names: Sequence[bytes]) -> list[bytes | None]:
        with _available():
            found = _select(self._reader, names)
        return [found.get(name) for name in names]

    async def commit(self, updates: Sequence[Update], appends: Sequence[Append] = ()) -> set[bytes]:
        return await asyncio.get_running_loop().run_in_executor(self._writing, self._commit, updates, appends)

    def _commit(self, updates: Sequence[Update], appends: Sequence[Append]) -> set[bytes]:
        with _available(), self._writer as database:
            database.execute("BEGIN IMMEDIATE")
            held = _select(database, [update.name for update in updates] + [append.name for append in appends])
            sets = [update for update in updates if isinstance(update, CompareAndSet)]
            splices = [update for update in updates if isinstance(update, Splice)]
            unchanged = all(each.seen in (ANYTHING, held.get(each.name, b"")) for each in sets)
            if not unchanged or not all(_splice(each, held) for each in splices):
                return {update.name for update in updates}
            writes = [(each.name, each.value, each.ttl_seconds) for each in sets]
            for name, cells, seen, merged, ttl_seconds in map(astuple, appends):
                old = held.get(name, b"")
                held[name] = merged + old[len(seen) :] if merged and old.startswith(seen) else old + cells
                writes.append((name, held[name], ttl_seconds))
            now = time.time()
            database.executemany(
                "INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET value = ?2, expires = ?3",
                [(name, value, now + ttl if ttl else None) for name, value, ttl in sorted(writes, key=lambda w: w[0])],
            )
            database.executemany(
                "INSERT INTO records VALUES (?1, ?2, ?3) "
                "ON CONFLICT (name) DO UPDATE SET value = ?2, expires = max(expires, ?3)",
                [(each.name, held[each.name], now + each.ttl_seconds) for each in splices],
            )
            deleted = [(name,) for name, value, _ in writes if not value]
            database.executemany("DELETE FROM records WHERE name = ? AND length(value) = 0", deleted)
            database.execute(
                "DELETE FROM records WHERE rowid IN (SELECT rowid FROM records WHERE expires < ? LIMIT ?)",
                (now, 2 * (len(updates) + len(appends))),
            )
        return set()

    async def scan(self, start: bytes) -> AsyncIterator[list[bytes]]:
        for lowest in in_every_shard(start):
            stem = lowest.rstrip(b"\xff")
            beyond = stem[:-1] + bytes([stem[-1] + 1])
            while batch := self._names_between(lowest, beyond):
                lowest = batch[-1] + b"\0"
                yield batch

    def _names_between(self, lowest: bytes, beyond: bytes) -> list[bytes]:
        with _available():
            return [name for (name,) in self._reader.execute(_SCAN, (lowest, beyond, time.time(), _NAMES_PER_SCAN))]

    async def eviction(self) -> Eviction:
        return Eviction()

    async def close(self) -> None:
        self._writing.shutdown()
        self._reader.close()
        if self._writer.total_changes:  # or else the write-ahead file keeps what was erased
            with suppress(sqlite3.Error):
                self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self._writer.close()


def _splice(splice: Splice, held: dict[bytes, bytes]) -> bool:
    """Whether it could be made."""
    old = held.get(splice.name, b"")
    if old == SEALED or (splice.bucket_bytes and not old):
        return False
    held[splice.name] = old.replace(splice.seen, splice.entry, 1) if splice.seen else old + splice.entry
    return splice.seen in old if splice.seen else splice.entry[:MARK_BYTES] not in old


def _select(database: sqlite3.Connection, names: Sequence[bytes]) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    for start in range(0, len(names), _NAMES_PER_QUERY):
        part = names[start : start + _NAMES_PER_QUERY]
        query = (
            f"SELECT name, value FROM records WHERE name IN (?{',?' * (len(part) - 1)}) AND NOT ifnull(expires < ?, 0)"
        )
        found.update(database.execute(query, [*part, time.time()]))
    return found


@contextmanager
def _available() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise Unavailable(f"The embedded store failed: {error}.") from None
