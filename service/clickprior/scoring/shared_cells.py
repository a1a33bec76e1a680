"""The shared cells that a worker has read, whatever the model."""

from collections.abc import Sequence

from clickprior.arrays import Array, Tokens, reserved
from clickprior.counts.cells import CELL
from clickprior.counts.records import Records, find
from clickprior.jit import kernel
from clickprior.scoring.slots import Slots

CAPACITY = 500_000
"""More than a worker can ask for while one stays fresh."""


class SharedCells:
    """A row of `pool` holds a cell if its slot is `filled`. Otherwise nothing was counted, or nothing was read."""

    def __init__(self) -> None:
        self.slots, self.pool = Slots(CAPACITY), reserved(CELL, CAPACITY)
        self._scratch = Records()

    def load(self, rows: Array, names: Tokens, stored: Sequence[bytes | None], read_at: float) -> None:
        """From what the store holds under the names that have claimed these rows."""
        self._scratch.clear()
        self._scratch.load(names, stored)
        self._copy(rows, self._scratch, read_at)

    def take_over(self, names: Tokens, records: Records, read_at: float) -> None:
        rows = self.slots.claim(names)
        self._copy(rows, records, read_at)
        self.slots.release(rows)

    def _copy(self, rows: Array, records: Records, read_at: float) -> None:
        _copy(records.arrays.headers, records.arrays.pool, rows, read_at, self.slots.table, self.pool)


@kernel
def _copy(headers: Array, source: Array, rows: Array, read_at: float, slots: Array, pool: Array) -> None:
    for row in rows:
        slot = slots[row]
        if row and read_at >= slot.read_at:
            header = find(headers, slot.key)
            slot.read_at, slot.filled = read_at, header.size > 0
            if slot.filled:
                pool[row] = source[header.start]
