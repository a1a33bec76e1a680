"""Events into records, and records into readings. Replay and the service run these same loops."""

from typing import Any, NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats, Tokens, take
from clickprior.counts import cells
from clickprior.counts.cells import CELL, READING
from clickprior.counts.keys import AD, HISTORY, USER, Keys
from clickprior.counts.records import KEPT_PER_KEY, Records, add, claim, find, position
from clickprior.jit import kernel, step

# A memory is one ad in a user's history: float32 [HISTORY_COUNTS]. These are its offsets.
SEEN, CLICKED, EXPECTED, AGE, HISTORY_COUNTS = range(5)
_SLICE_EVENTS = 8192


class Events(NamedTuple):
    """Impressions and clicks, in the order in which they arrive."""

    time: Array  # of the impression, for a click too
    impressions: Array
    clicks: Array
    user: Tokens  # the name of the user's record, or 0
    cells: Tokens  # [events, keys]


class Readings(NamedTuple):
    """What rows knew when they were scored."""

    counts: Floats  # [rows, keys, READING]
    history: Tokens  # [rows, KEPT_PER_KEY]: the ads' id tokens, padded with 0
    history_counts: Floats  # [rows, KEPT_PER_KEY, HISTORY_COUNTS]

    @classmethod
    def blank(cls, rows: int, keys: int, viewers: int, ads: int = KEPT_PER_KEY) -> "Readings":
        return cls(
            np.zeros((rows, keys, READING), np.float32),
            np.zeros((viewers, ads), np.uint64),
            np.zeros((viewers, ads, HISTORY_COUNTS), np.float32),
        )


class Counts:
    """Records, with the total over all traffic that expected clicks are smoothed towards."""

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self.records = Records(int(keys.table["personal"].sum()))
        self.total = np.zeros(1, CELL)

    def count(self, events: Events, *, itemise: bool = True) -> Array:
        """Count the events. If `itemise`, return each as the cell that it added under each key."""
        added = np.zeros((len(events.time) if itemise else 1, len(self.keys.names)), CELL)
        self._run(events, added, np.empty(0, np.int64), events, Readings.blank(0, 0, 0), np.empty(0, np.uint64))
        return added

    def replay(
        self, events: Events, rows: Events, seen: Array, history_hashes: Tokens, ads: int = KEPT_PER_KEY
    ) -> Readings:
        """Count the events, reading for each row at the moment when it has seen `seen[row]` of them."""
        readings = Readings.blank(len(seen), len(self.keys.names), len(seen), ads)
        self._run(events, np.zeros((1, len(self.keys.names)), CELL), seen, rows, readings, history_hashes)
        return readings

    def _run(
        self, events: Events, added: Array, seen: Array, rows: Events, readings: Readings, history_hashes: Tokens
    ) -> None:
        """A slice of the events at a time, because room has to be reserved for the worst that each could need."""
        records, first_row = self.records, 0
        for start in range(0, max(len(events.time), 1), _SLICE_EVENTS):
            stop = min(start + _SLICE_EVENTS, len(events.time))
            part, own = take(events, slice(start, stop)), slice(first_row, int(np.searchsorted(seen, stop, "right")))
            records.reserve(part.cells.size, part.cells.size, crowded=len(part.time))
            state = records.slots, records.pool, records.usage, self.total, self.keys.table
            asked = seen[own] - start, rows.time[own], rows.cells[own], history_hashes[own]
            _replay(*state, *part, added[start:stop] if len(added) > 1 else added, *asked, *take(readings, own))
            first_row = own.stop


@kernel
def _replay(
    slots: Array, pool: Array, usage: Array, total: Array, keys: Array,
    time: Array, impressions: Array, clicks: Array, user: Tokens, names: Tokens, added: Array,
    seen: Array, row_time: Array, row_names: Tokens, history_hashes: Tokens,
    counts: Floats, history: Tokens, history_counts: Floats,
) -> None:  # fmt: skip
    row = 0
    for event in range(len(time) + 1):
        while row < len(seen) and seen[row] == event:
            own = find(slots, row_names[row, USER])
            for key in range(len(keys)):
                slot = own if keys[key].personal else find(slots, row_names[row, key])
                index = position(slot, pool, row_names[row, key])
                if index >= 0:
                    cells.read(pool[index], row_time[row], counts[row, key])
            recall(own, pool, keys, history_hashes[row], row_time[row], history[row], history_counts[row])
            row += 1
        if event < len(time):
            new = added[min(event, len(added) - 1)]
            _describe(slots, pool, total[0], keys, time[event], impressions[event], clicks[event], names[event], new)
            for key in range(len(keys)):
                if new[key].name != 0:
                    slot = claim(slots, usage, user[event] if keys[key].personal else new[key].name)
                    add(slot, pool, usage, new[key])
            cells.merge(total[0], new[AD])


@step
def _describe(
    slots: Array, pool: Array, total: Any, keys: Array,
    time: float, impressions: float, clicks: float, names: Tokens, new: Array,
) -> None:  # fmt: skip
    """Write one event as a cell for each key. It is expected to do as well as the other party usually does."""
    overall = min(max(cells.settled_rate(total, time, 0.1, 2.0), 1e-6), 1 - 1e-6)
    ad_rate = _rate(slots, pool, names[AD], time, overall)
    user_rate = _rate(slots, pool, names[USER], time, overall)
    for key in range(len(keys)):
        new[key].name, new[key].kind = names[key], _kind(keys[key])
        cells.fill(new[key], time, impressions, clicks, impressions * (ad_rate if keys[key].personal else user_rate))


@step
def _rate(slots: Array, pool: Array, name: Any, time: float, overall: float) -> float:
    index = position(find(slots, name), pool, name)
    return overall if index < 0 else cells.settled_rate(pool[index], time, overall, 2 / (overall * (1 - overall)))


@step
def _kind(key: Any) -> Any:
    return (key.kind & ~np.uint64(1)) | np.uint64(key.expires)


@step
def recall(
    slot: Any, pool: Array, keys: Array, viewer_part: Any, now: float, history: Tokens, history_counts: Floats
) -> None:
    """List the ads in a user's record. An ad's token is what is left of a cell's name without the rest."""
    kind, count = _kind(keys[HISTORY]), 0
    for index in range(slot.start, slot.start + slot.size if len(history) else 0):
        cell = pool[index]
        if cell.kind == kind and cell.impressions[0] > 0 and not cells.expired(cell, now):
            history[count] = cell.name - viewer_part - keys[HISTORY].kind
            history_counts[count, SEEN] = cell.impressions[0]
            history_counts[count, CLICKED] = min(cell.clicks[0], cell.impressions[0])
            history_counts[count, EXPECTED] = cell.expected[0]
            history_counts[count, AGE] = now - cell.last
            count += 1
