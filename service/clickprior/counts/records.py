"""Records of cells in memory: a hash table over one pool.

A record is what the store keeps under one name: a user's cells, or the one cell of anything else. Replay
holds all of them here, a worker its cache, and a batch of events the few that it touches.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clickprior.arrays import Array, Tokens
from clickprior.counts.cells import CELL, IDLE_SECONDS, merge
from clickprior.jit import kernel, step

KEPT_PER_KEY = 50
"""A user keeps the most recently seen cells of each key, and no more than this."""

SLOT = np.dtype([("name", "u8"), ("start", "i8"), ("size", "i4"), ("room", "i4"), ("read_at", "f8")])
_RECORDS, _CELLS, _FREE = 0, 1, 2  # in `usage`; from _FREE on, the first free block of each size, or -1


class Records:
    slots: Array
    usage: Array

    def __init__(self, personal_keys: int = 63) -> None:
        self._most_room = 4 * KEPT_PER_KEY * personal_keys
        self.pool = np.empty(64, CELL)
        self.clear()

    def __len__(self) -> int:
        return int(self.usage[_RECORDS])

    @property
    def extent(self) -> int:
        """How much of the pool has been used."""
        return int(self.usage[_CELLS])

    def reserve(self, records: int, cells: int, crowded: int | None = None) -> None:
        """Make room for this many more, which touch at most `crowded` users. Unwritten memory costs nothing."""
        held, used = self.usage[:2].tolist()
        if 3 * (held + records) > 2 * len(self.slots):
            slots = np.zeros(1 << (3 * (held + records) // 2).bit_length(), SLOT)
            _rehash(self.slots, slots)
            self.slots = slots
        moves = min(2 * used, (records if crowded is None else crowded) * self._most_room)  # each to twice its room
        if (worst := used + moves + 4 * cells) > len(self.pool):
            pool = np.empty(3 * worst, CELL)
            pool[:used].view(np.uint8)[:] = self.pool[:used].view(np.uint8)
            self.pool = pool

    def clear(self) -> None:
        """Keep the memory, whose pages would be slow to get again."""
        self.slots = np.zeros(64, SLOT)
        self.usage = np.array([0, 0, *[-1] * 32])

    def load(self, names: Tokens, stored: Sequence[bytes | None], read_at: float = 0.0) -> None:
        """Replace records by what the store holds: cells end to end, which may not be merged yet."""
        cells = np.frombuffer(bytearray().join(filter(None, stored)), CELL)
        sizes = np.array([len(value) if value else 0 for value in stored], np.int64) // CELL.itemsize
        self.reserve(len(names), len(cells))
        _load(self.slots, self.pool, self.usage, names, sizes, cells, read_at)

    def add(self, names: Tokens, cells: Array) -> None:
        """Merge each cell into the record of that name."""
        self.reserve(len(names), len(cells))
        _add_each(self.slots, self.pool, self.usage, names, cells)

    def names(self) -> Tokens:
        return np.sort(self.slots["name"][self.slots["size"] > 0])

    def slots_of(self, names: Tokens) -> Array:
        """A copy of each name's slot: all zeros for a name that is not here."""
        found = np.empty(len(names), SLOT)
        _find_each(self.slots, names, found)
        return found

    def cells(self, names: Tokens) -> tuple[Array, Array]:
        """The cells of these records end to end, and how many each has."""
        found = self.slots_of(names)
        sizes = found["size"].astype(np.int64)
        offsets = np.repeat(found["start"] - (np.cumsum(sizes) - sizes), sizes)
        return self.pool.take(offsets + np.arange(len(offsets))), sizes


def split(cells: Array, sizes: Array) -> list[bytes]:
    """Cells end to end, as the bytes of each record."""
    content, ends = cells.tobytes(), (np.cumsum(sizes) * CELL.itemsize).tolist()
    return [content[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def lifetimes(cells: Array, sizes: Array) -> list[int]:
    """For how many idle seconds a store has to keep each of these records, or 0 for ever."""
    return ((cells["kind"][np.cumsum(sizes) - 1] & 1) * int(IDLE_SECONDS)).tolist()  # type: ignore[no-any-return]


@step
def find(slots: Array, name: Any) -> Any:
    """The slot that has this name, or else the empty one where it belongs."""
    mask = len(slots) - 1
    index = np.int64(name >> np.uint64(8)) & mask
    while slots[index].name != name and slots[index].name != 0:
        index = (index + 1) & mask
    return slots[index]


@step
def position(slot: Any, pool: Array, name: Any) -> int:
    """Where in the pool the record has this cell, or -1."""
    for index in range(slot.start, slot.start + slot.size):
        if pool[index].name == name:
            return index
    return -1


@step
def claim(slots: Array, usage: Array, name: Any) -> Any:
    slot = find(slots, name)
    if slot.name == 0:
        slot.name = name
        usage[_RECORDS] += 1
    return slot


@step
def add(slot: Any, pool: Array, usage: Array, cell: Any) -> None:
    """Merge a cell into a record. Over the limit, the one of its key that was seen longest ago goes."""
    peers, oldest = 0, -1
    for index in range(slot.start, slot.start + slot.size):
        held = pool[index]
        if held.name == cell.name:
            merge(held, cell)
            return
        if held.kind == cell.kind:
            peers += 1
            if oldest < 0 or _older(held, pool[oldest]):
                oldest = index
    if peers < KEPT_PER_KEY:
        if slot.size == slot.room:
            _move(slot, pool, usage)
        pool[slot.start + slot.size] = cell
        slot.size += 1
    elif _older(pool[oldest], cell):
        pool[oldest] = cell


@step
def _older(cell: Any, other: Any) -> bool:
    return bool(cell.last < other.last or (cell.last == other.last and cell.name < other.name))


@step
def _move(slot: Any, pool: Array, usage: Array) -> None:
    """Give a record twice the room. Free blocks of one size are chained through their first cell."""
    order = 0
    while 1 << order <= slot.room:
        order += 1
    start = usage[_FREE + order]
    if start >= 0:
        usage[_FREE + order] = int(pool[start].first)
    else:
        start = usage[_CELLS]
        usage[_CELLS] += 1 << order
    for index in range(slot.size):
        pool[start + index] = pool[slot.start + index]
    if slot.room:
        pool[slot.start].first = usage[_FREE + order - 1]
        usage[_FREE + order - 1] = slot.start
    slot.start, slot.room = start, 1 << order


@kernel
def _rehash(old: Array, new: Array) -> None:
    for index in range(len(old)):
        held = old[index]
        if held.name != 0:
            slot = find(new, held.name)
            slot.name, slot.start, slot.size = held.name, held.start, held.size
            slot.room, slot.read_at = held.room, held.read_at


@kernel
def _load(slots: Array, pool: Array, usage: Array, names: Tokens, sizes: Array, cells: Array, read_at: float) -> None:
    start = 0
    for record in range(len(names)):
        slot = claim(slots, usage, names[record])
        if read_at >= slot.read_at:
            slot.size, slot.read_at = 0, read_at
            while slot.room < min(sizes[record], 2 * KEPT_PER_KEY):
                _move(slot, pool, usage)
            for index in range(start, start + sizes[record]):
                add(slot, pool, usage, cells[index])
        start += sizes[record]


@kernel
def _add_each(slots: Array, pool: Array, usage: Array, names: Tokens, cells: Array) -> None:
    for index in range(len(names)):
        add(claim(slots, usage, names[index]), pool, usage, cells[index])


@kernel
def _find_each(slots: Array, names: Tokens, found: Array) -> None:
    for index in range(len(names)):
        found[index] = find(slots, names[index])
