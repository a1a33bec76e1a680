"""Which row of a cache of fixed size each key has. When it is full, the keys that are used least give up theirs."""

from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Tokens, reserved
from clickprior.errors import Unavailable
from clickprior.jit import kernel, step

SLOT = np.dtype(
    [
        ("key", "u8"),
        ("read_at", "f8"),  # when what the row holds was read from the store, or 0
        ("next", "i4"),  # the next row in its bucket, or 0
        ("pins", "i4"),  # a row that a batch holds is never given up
        ("listed_by", "u4"),  # the last call of `stale` that listed it
        ("group", "u2"),  # rows go stale by group
        ("uses", "u1"),  # since the clock's hand last passed
        ("filled", "?"),
    ]
)
_MOST_USES = 3
_CLOCK = np.dtype([("rows", "i8"), ("hand", "i8"), ("calls", "u4")], align=True)


class _Index(NamedTuple):
    slots: Array  # SLOT
    buckets: Array  # the first row of each
    clock: Array  # one _CLOCK


class Slots:
    """Rows are handed out in order, so memory that a cache never needs is never touched. Key 0 always has row 0.

    >>> slots = Slots(3)
    >>> slots.release(slots.claim(np.array([7, 7, 8], np.uint64)))
    >>> slots.claim(np.array([9, 7], np.uint64)).tolist()
    [2, 1]
    """

    def __init__(self, capacity: int) -> None:
        self.capacity, self.table = capacity, reserved(SLOT, capacity)
        self._index = _Index(self.table, reserved(np.int32, 1 << capacity.bit_length()), np.ones(1, _CLOCK))
        self.filled, self.read_at, self.groups = self.table["filled"], self.table["read_at"], self.table["group"]

    def __len__(self) -> int:
        """How many rows have been handed out, with row 0."""
        return int(self._index.clock["rows"][0])

    def claim(self, keys: Tokens) -> Array:
        """A row for each key, in the keys' shape, which is theirs until it is released. A new row is not `filled`."""
        rows = np.zeros(keys.shape, np.int64)
        if not _claim(*self._index, keys.ravel(), rows.ravel()):
            self.release(rows)
            raise Unavailable("The service is at capacity.")
        return rows

    def release(self, rows: Array) -> None:
        _release(self.table, rows.ravel())

    def stale(self, rows: Array, fresh_since: Array) -> Array:
        """One place in `rows`, flattened, for each row that was not read after its group's time in `fresh_since`."""
        places = np.empty(rows.size, np.int64)
        return places[: _stale(self.table, self._index.clock, rows.ravel(), fresh_since, places)]


@kernel
def _claim(slots: Array, buckets: Array, clock: Array, keys: Tokens, rows: Array) -> bool:
    # Two passes, so that the processor fetches the buckets of many keys at once.
    for place in range(len(keys)):
        rows[place] = buckets[_bucket(buckets, keys[place])]
    for place in range(len(keys)):
        key, row = keys[place], rows[place]
        if key == 0:
            rows[place] = 0
            continue
        if slots[row].key != key:
            row = buckets[_bucket(buckets, key)]
            while row and slots[row].key != key:
                row = slots[row].next
        if row:
            slots[row].uses = min(slots[row].uses + 1, _MOST_USES)
        else:
            row = _vacant_row(slots, buckets, clock)
            if not row:
                rows[place:] = 0
                return False
            slot, bucket = slots[row], _bucket(buckets, key)
            slot.key, slot.read_at, slot.filled, slot.next = key, 0.0, False, buckets[bucket]
            buckets[bucket] = row
        slots[row].pins += 1
        rows[place] = row
    return True


@step
def _bucket(buckets: Array, key: np.uint64) -> int:
    return int(np.int64(key >> np.uint64(8)) & (len(buckets) - 1))


@step
def _vacant_row(slots: Array, buckets: Array, clocks: Array) -> int:
    """A row that was never used, or else the next that has not been used for a turn of the clock. 0 if all are held."""
    clock = clocks[0]
    if clock.rows < len(slots):
        clock.rows += 1
        return int(clock.rows - 1)
    for _ in range((_MOST_USES + 1) * len(slots)):
        row = int(clock.hand)
        clock.hand = row + 1 if row + 1 < len(slots) else 1
        if slots[row].uses:
            slots[row].uses -= 1
        elif not slots[row].pins:
            _unlink(slots, buckets, row)
            return row
    return 0


@step
def _unlink(slots: Array, buckets: Array, row: int) -> None:
    bucket = _bucket(buckets, slots[row].key)
    before = buckets[bucket]
    if before == row:
        buckets[bucket] = slots[row].next
        return
    while slots[before].next != row:
        before = slots[before].next
    slots[before].next = slots[row].next


@kernel
def _release(slots: Array, rows: Array) -> None:
    for row in rows:
        if row:
            slots[row].pins -= 1


@kernel
def _stale(slots: Array, clocks: Array, rows: Array, fresh_since: Array, places: Array) -> int:
    clock, found = clocks[0], 0
    clock.calls += 1
    for place in range(len(rows)):
        slot = slots[rows[place]]
        if rows[place] and slot.read_at <= fresh_since[slot.group] and slot.listed_by != clock.calls:
            slot.listed_by = clock.calls
            places[found] = place
            found += 1
    return found
