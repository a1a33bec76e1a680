"""Records of cells in memory: a hash table over one pool.

A record is what the store keeps under one name: a user's cells, or the one cell of anything else. Replay
holds all of them here, a worker its cache, and a batch of events the few that it touches.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clickprior.arrays import Array, Tokens
from clickprior.counts.cells import CELL, EXPIRES, merge
from clickprior.counts.keys import ALWAYS, HISTORY, kind_token
from clickprior.counts.packing import RUN_HEADER_BYTES, Stored, gather, pack, run_size, unpack
from clickprior.jit import kernel, step

KEPT_PER_KEY, KEPT_ADS = 50, 200
"""A user keeps the most recently seen cells of each key, and no more than this. Their history keeps more."""
HISTORY_KIND = np.uint64(kind_token(ALWAYS[HISTORY])) | EXPIRES

HEADER = np.dtype(
    [
        ("name", "u8"),  # 0 while no record has it
        ("start", "i8"),  # of the record's block in the pool
        ("size", "i4"),
        ("room", "i4"),  # a power of two
        ("read_at", "f8"),  # when a cache read it from the store, or 0
    ]
)
USAGE = np.dtype([("records", "i8"), ("cells", "i8"), ("first_free", "i8", 32)])
"""`first_free[n]` is where a free block of 2ⁿ cells starts, or `_NO_BLOCK`."""
_NO_BLOCK = -1


class RecordArrays(NamedTuple):
    """`Records`, as kernels take them."""

    headers: Array  # HEADER, open-addressed by name
    pool: Array  # CELL
    next_free: Array  # at the start of each free block: the start of the next one of its size
    usage: Array  # one USAGE


class Records:
    arrays: RecordArrays

    def __init__(self, personal_keys: int = 63) -> None:
        self._most_room = 4 * (KEPT_ADS + KEPT_PER_KEY * personal_keys)
        self._empty(np.empty(64, CELL), np.empty(64, np.int64))

    def _empty(self, pool: Array, next_free: Array) -> None:
        usage = np.zeros(1, USAGE)
        usage["first_free"] = _NO_BLOCK
        self.arrays = RecordArrays(np.zeros(64, HEADER), pool, next_free, usage)

    def clear(self) -> None:
        """Keep the memory, whose pages would be slow to get again."""
        self._empty(self.arrays.pool, self.arrays.next_free)

    def __len__(self) -> int:
        return int(self.arrays.usage["records"][0])

    @property
    def extent(self) -> int:
        """How much of the pool has been used."""
        return int(self.arrays.usage["cells"][0])

    def save(self, folder: Path) -> None:
        """The pool's file ends in a hole, which is room to grow into."""
        arrays, used = self.arrays, slice(self.extent)
        np.savez(folder / "index.npz", headers=arrays.headers, next_free=arrays.next_free[used], usage=arrays.usage)
        with (folder / "pool").open("wb") as file:
            file.write(arrays.pool[used].view(np.uint8).data)
            file.truncate(arrays.pool.nbytes)

    def restore(self, folder: Path) -> None:
        """Only the pages that are then written are copied."""
        pool = np.asarray(np.memmap(folder / "pool", CELL, "c"))
        with np.load(folder / "index.npz") as index:
            next_free, saved = np.empty(len(pool), np.int64), index["next_free"]
            next_free[: len(saved)] = saved
            self.arrays = RecordArrays(index["headers"], pool, next_free, index["usage"])

    def reserve(self, records: int, cells: int, users: int | None = None) -> None:
        """Make room for this many more, which touch at most so many `users`. Unwritten memory costs nothing."""
        old, used = self.arrays, self.extent
        wanted = len(self) + records
        if 3 * wanted > 2 * len(old.headers):
            headers = np.zeros(1 << (3 * wanted // 2).bit_length(), HEADER)
            _rehash(old.headers, headers)
            self.arrays = old._replace(headers=headers)
        moved = min(2 * used, (records if users is None else users) * self._most_room)  # each to twice its room
        worst = used + moved + 4 * cells
        if worst > len(old.pool):
            pool, next_free = np.empty(3 * worst, CELL), np.empty(3 * worst, np.int64)
            pool[:used].view(np.uint8)[:] = old.pool[:used].view(np.uint8)
            next_free[:used] = old.next_free[:used]
            self.arrays = self.arrays._replace(pool=pool, next_free=next_free)

    def load(self, names: Tokens, stored: Sequence[bytes | None], read_at: float = 0.0) -> None:
        """Replace records by what the store holds, unless they were read later than that."""
        gathered, cells = gather(stored)
        self.reserve(len(names), cells)
        _load(self.arrays, names, gathered, np.empty(1, CELL), read_at)

    def packed(self, names: Tokens) -> list[bytes]:
        """These records as a store holds them."""
        headers = self.headers_of(names)
        return pack(self.arrays.pool, headers["size"], headers["start"])

    def add(self, names: Tokens, cells: Array) -> None:
        """Merge each cell into the record of that name, unless the cell's own name is 0."""
        self.reserve(len(names), len(cells))
        _add_each(self.arrays, names, cells)

    def adopt(self, names: Tokens, cells: Array) -> None:
        """Take in records that are not here yet: their merged cells end to end, each beside its record's name."""
        starts = np.flatnonzero(np.append(True, names[1:] != names[:-1]))[: len(names)]
        self.reserve(len(starts), len(cells))
        _adopt(self.arrays, names[starts], np.append(starts, len(names)), cells)

    def names(self) -> Tokens:
        headers = self.arrays.headers
        return np.sort(headers["name"][headers["size"] > 0])

    def headers_of(self, names: Tokens) -> Array:
        """A copy of each name's header: all zeros for a name that is not here."""
        found = np.empty(len(names), HEADER)
        _find_each(self.arrays.headers, names, found)
        return found

    def cells(self, names: Tokens) -> tuple[Array, Array]:
        """The cells of these records end to end, and how many each has."""
        headers = self.headers_of(names)
        sizes = headers["size"].astype(np.int64)
        offsets = np.repeat(headers["start"] - (np.cumsum(sizes) - sizes), sizes)
        return self.arrays.pool.take(offsets + np.arange(len(offsets))), sizes


@step
def find(headers: Array, name: Any) -> Any:
    """The header that has this name, or else the empty one where it belongs."""
    return headers[place_of(headers, name)]


@step
def place_of(headers: Array, name: Any) -> int:
    mask = len(headers) - 1
    index = np.int64(name >> np.uint64(8)) & mask
    while headers[index].name != name and headers[index].name != 0:
        index = (index + 1) & mask
    return int(index)


@step
def find_or_create(records: RecordArrays, name: Any) -> Any:
    header = find(records.headers, name)
    if header.name == 0:
        header.name = name
        records.usage[0].records += 1
    return header


@step
def index_of(header: Any, pool: Array, name: Any) -> int:
    """Where in the pool the record has this cell, or -1."""
    for index in range(header.start, header.start + header.size):
        if pool[index].name == name:
            return index
    return -1


@step
def add(records: RecordArrays, header: Any, cell: Any) -> None:
    """Merge a cell into a record. Over the limit, the one of its key that was seen longest ago goes."""
    pool, peers, oldest = records.pool, 0, -1
    for index in range(header.start, header.start + header.size):
        held = pool[index]
        if held.name == cell.name:
            merge(held, cell)
            return
        if held.kind == cell.kind:
            peers += 1
            if oldest < 0 or is_older(held, pool[oldest]):
                oldest = index
    if peers < (KEPT_ADS if cell.kind == HISTORY_KIND else KEPT_PER_KEY):
        if header.size == header.room:
            _double(records, header)
        pool[header.start + header.size] = cell
        header.size += 1
    elif is_older(pool[oldest], cell):
        pool[oldest] = cell


@step
def is_older(cell: Any, other: Any) -> bool:
    return bool(cell.last < other.last or (cell.last == other.last and cell.name < other.name))


@step
def _double(records: RecordArrays, header: Any) -> None:
    """Move a record to a block with twice the room, and free its old one."""
    usage, order = records.usage[0], 0
    while 1 << order <= header.room:
        order += 1
    start = usage.first_free[order]
    if start == _NO_BLOCK:
        start = usage.cells
        usage.cells += 1 << order
    else:
        usage.first_free[order] = records.next_free[start]
    for index in range(header.size):
        records.pool[start + index] = records.pool[header.start + index]
    if header.room:
        records.next_free[header.start] = usage.first_free[order - 1]
        usage.first_free[order - 1] = header.start
    header.start, header.room = start, 1 << order


@kernel
def _rehash(old: Array, new: Array) -> None:
    for index in range(len(old)):
        held = old[index]
        if held.name != 0:
            header = find(new, held.name)
            header.name, header.start, header.size = held.name, held.start, held.size
            header.room, header.read_at = held.room, held.read_at


@kernel
def _load(records: RecordArrays, names: Tokens, stored: Stored, spare: Array, read_at: float) -> None:
    for record in range(len(names)):
        header = find_or_create(records, names[record])
        if read_at >= header.read_at:
            header.size, header.read_at = 0, read_at
            at, stop = stored.bounds[record, 0], stored.bounds[record, 1]
            while at < stop:
                at = _load_run(records, header, stored, at, spare[0])


@step
def _load_run(records: RecordArrays, header: Any, stored: Stored, at: int, spare: Any) -> int:
    """Returns where it ends. A run is merged already, so the first one goes straight into the pool."""
    size, is_first, known = run_size(stored.content, at), header.size == 0, 0
    while header.room < size:
        _double(records, header)
    at, previous = at + RUN_HEADER_BYTES, spare
    for index in range(size):
        cell = records.pool[header.start + index] if is_first else spare
        at, known = unpack(stored, at, known, cell, previous)
        previous = cell
        if is_first:
            header.size += 1
        else:
            add(records, header, cell)
    return at


@kernel
def _adopt(records: RecordArrays, names: Tokens, bounds: Array, cells: Array) -> None:
    for record in range(len(names)):
        header, start, stop = find_or_create(records, names[record]), bounds[record], bounds[record + 1]
        while header.room < stop - start:
            _double(records, header)
        for index in range(stop - start):
            records.pool[header.start + index] = cells[start + index]
        header.size = stop - start


@kernel
def _add_each(records: RecordArrays, names: Tokens, cells: Array) -> None:
    for index in range(len(names)):
        if cells[index].name != 0:
            add(records, find_or_create(records, names[index]), cells[index])


@kernel
def _find_each(headers: Array, names: Tokens, found: Array) -> None:
    for index in range(len(names)):
        found[index] = find(headers, names[index])
