"""Counts for a batch of requests: a few viewers, each with many ads.

`owners` gives each ad's viewer. A key with an ad column is read for every ad. Any other is the same for a
whole request, so it is read once, into the row that has its viewer's number.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats, Tokens
from clickprior.counts import cells
from clickprior.counts.counting import Readings, recall
from clickprior.counts.keys import HISTORY, Keys
from clickprior.counts.records import Records, find, position
from clickprior.features.counts import CountEncoder, encode_reading
from clickprior.jit import kernel, step

_EMPTY, _UNKNOWN = -1, -2  # in place of a cell's position
_HINTS = 1024
_STAMP = np.dtype([("name", "u8"), ("read_at", "f8"), ("second", "f8")])


def request_cells(keys: Keys, viewer_hashes: Tokens, ad_hashes: Tokens, slots: Array, owners: Array) -> Tokens:
    """[keys, ads]. The ads' parts are the rows `slots` of `ad_hashes`."""
    names = np.zeros((len(keys.names), len(slots)), np.uint64)
    _request_cells(keys.table, viewer_hashes, ad_hashes, slots, owners, names)
    return names


@kernel
def _request_cells(
    keys: Array, viewer_hashes: Tokens, ad_hashes: Tokens, slots: Array, owners: Array, names: Tokens
) -> None:
    for key in range(len(keys)):
        by_ad = keys[key].by_ad
        for row in range(len(slots) if by_ad else len(viewer_hashes)):
            viewer = viewer_hashes[owners[row] if by_ad else row, key]
            ad = ad_hashes[slots[row], key] if by_ad else keys[key].kind
            if viewer != 0 and ad != 0:
                names[key, row] = viewer + ad


def stale_names(keys: Keys, shared: Records, names: Tokens, fresh_since: float) -> Tokens:
    """The shared records among `names` that have to be read from the store."""
    stale = np.empty(names.size, np.uint64)
    stale = stale[: _stale_names(shared.slots, keys.table, names, fresh_since, stale)]
    return np.fromiter(set(stale.tolist()), np.uint64)


@kernel
def _stale_names(slots: Array, keys: Array, names: Tokens, fresh_since: float, stale: Tokens) -> int:
    count = 0
    for key in range(len(keys)):
        for name in names[key, : 0 if keys[key].personal else names.shape[1]]:
            if name != 0 and find(slots, name).read_at <= fresh_since:
                stale[count] = name
                count += 1
    return count


def viewer_names(count: int) -> Tokens:
    """What the users' records of a batch are loaded under, so that the next batch replaces them."""
    return np.arange(256, 256 * count + 1, 256, dtype=np.uint64)


class Lookup(NamedTuple):
    """The cells that a batch names, and the records to find them in. One that was never read is `UNKNOWN`."""

    keys: Keys
    shared: Records
    users: Records
    names: Tokens
    owners: Array
    times: Array

    def arrays(self) -> tuple[Array, Array, Array, Array, Array, Tokens, Array, Array]:
        records = self.shared.slots, self.shared.pool, self.users.slots, self.users.pool
        return *records, self.keys.table, self.names, self.owners, self.times

    def readings(self, viewer_hashes: Tokens, rows: int) -> Readings:
        """The viewers' readings and histories, and the readings of as many ads as the rows have room for."""
        readings = Readings.blank(rows, len(self.keys.names), len(self.times))
        _read(*self.arrays(), viewer_hashes, *readings)
        return readings


class PairEncoder:
    """Encodes the ads' counts for one model, and keeps each cell's dictionary while the cell and the second last."""

    def __init__(self, encoder: CountEncoder) -> None:
        self._encoder = encoder
        self._kept = [self._room(1), self._room(1)]  # beside the shared records' pool, and the users'
        blanks = np.zeros((2, encoder.keys, cells.READING), np.float32)
        blanks[_UNKNOWN, :, cells.IMPRESSIONS] = cells.UNKNOWN
        self._blanks = encoder.encode(blanks).reshape(2, len(encoder.priors), encoder.width)
        self._scratch = np.zeros(cells.READING, np.float32), np.zeros(_HINTS, np.int64)

    def _room(self, size: int) -> tuple[Array, Floats]:
        return np.zeros(size, _STAMP), np.empty((size, self._encoder.width), np.float32)

    def encode(self, lookup: Lookup) -> Floats:
        """[ads, priors × width], as `CountEncoder.encode` gives it."""
        for index, records in enumerate((lookup.shared, lookup.users)):
            if len(self._kept[index][0]) < records.extent:
                self._kept[index] = self._room(2 * records.extent)
        weights = np.empty((len(lookup.owners), *self._blanks.shape[1:]), np.float32)
        kept: tuple[Array, Floats, Array, Floats, Floats] = *self._kept[0], *self._kept[1], self._blanks
        scratch: tuple[Array, Array, Array, Array] = (
            *self._scratch,
            np.empty(len(weights), np.int64),
            np.empty(len(weights)),
        )
        _encode(*lookup.arrays(), *self._encoder.arrays, *kept, *scratch, weights)
        return weights.reshape(len(weights), -1)


@step
def _own(user_slots: Array, viewer: int) -> Any:
    return find(user_slots, np.uint64(256 * (viewer + 1)))


@step
def _absent(slot: Any, name: Any) -> int:
    return _UNKNOWN if name != 0 and slot.read_at == 0 else _EMPTY


@kernel
def _read(
    slots: Array, pool: Array, user_slots: Array, user_pool: Array, keys: Array,
    names: Tokens, owners: Array, times: Array, viewer_hashes: Tokens,
    counts: Floats, history: Tokens, history_counts: Floats,
) -> None:  # fmt: skip
    for viewer in range(len(times)):
        own, part = _own(user_slots, viewer), viewer_hashes[viewer, HISTORY]
        recall(own, user_pool, keys, part, times[viewer], history[viewer], history_counts[viewer])
    for key in range(len(keys)):
        personal, by_ad = keys[key].personal, keys[key].by_ad
        held = user_pool if personal else pool
        for row in range(len(counts) if by_ad else len(times)):
            name, viewer = names[key, row], owners[row] if by_ad else row
            slot = _own(user_slots, viewer) if personal else find(slots, name)
            index = position(slot, held, name)
            if index >= 0:
                cells.read(held[index], times[viewer], counts[row, key])
            elif _absent(slot, name) == _UNKNOWN:
                counts[row, key, cells.IMPRESSIONS] = cells.UNKNOWN


@kernel
def _encode(
    slots: Array, pool: Array, user_slots: Array, user_pool: Array, keys: Array,
    names: Tokens, owners: Array, times: Array, priors: Array, offsets: Array, limits: Array,
    shared_stamps: Array, shared_kept: Floats, user_stamps: Array, user_kept: Floats, blanks: Floats,
    reading: Floats, hints: Array, places: Array, read_at: Array, weights: Floats,
) -> None:  # fmt: skip
    start = 0
    for viewer in range(len(times)):
        own, second, stop = _own(user_slots, viewer), math.floor(times[viewer]), start
        while stop < len(owners) and owners[stop] == viewer:
            stop += 1
        # Most ads are new to the user, and a hint says so without a search.
        for index in range(own.start, own.start + own.size):
            hints[user_pool[index].name % _HINTS] = index + 1
        for at in range(len(priors)):
            prior = priors[at]
            personal = keys[prior.key].personal
            held, stamps, kept = (user_pool, user_stamps, user_kept) if personal else (pool, shared_stamps, shared_kept)
            # In three short loops, so that the processor waits for many rows' memory at once.
            for row in range(start, stop):
                name = names[prior.key, row]
                if personal:
                    slot, index = own, hints[name % _HINTS] - 1
                    if index >= 0 and held[index].name != name:
                        index = position(own, held, name)
                else:
                    slot = find(slots, name)
                    index = slot.start if slot.size else -1
                places[row], read_at[row] = index if index >= 0 else _absent(slot, name), slot.read_at
            for row in range(start, stop):
                stamp = stamps[max(places[row], 0)]
                if places[row] >= 0 and (
                    stamp.read_at != read_at[row] or stamp.second != second or stamp.name != names[prior.key, row]
                ):
                    stamp.name, stamp.read_at, stamp.second = names[prior.key, row], read_at[row], second
                    for entry in range(cells.READING):
                        reading[entry] = 0
                    cells.read(held[places[row]], times[viewer], reading)
                    encode_reading(reading, prior, offsets, limits, kept[places[row]])
            for row in range(start, stop):
                source, target = kept[places[row]] if places[row] >= 0 else blanks[places[row], at], weights[row, at]
                for entry in range(len(target)):
                    target[entry] = source[entry]
        for index in range(own.start, own.start + own.size):
            hints[user_pool[index].name % _HINTS] = 0
        start = stop
