"""Finding the cells of a batch of requests: a few viewers, each with many ads.

A key with an ad column is read for every ad. Any other is the same for a whole request, so it is read once,
into the row that has its viewer's number.
"""

from typing import Any, NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats, Tokens
from clickprior.counts import cells, tastes
from clickprior.counts.counting import Readings, read_history
from clickprior.counts.keys import AD, HISTORY, Keys
from clickprior.counts.records import RecordArrays, find, index_of
from clickprior.counts.tastes import TASTE, Tastes
from clickprior.jit import kernel, step

EMPTY, UNREAD = -1, -2
"""In place of a cell's index: nothing has been counted, or the store did not say."""
PLACE = np.dtype([("index", "i8"), ("read_at", "f8")])
_HINTS = 1024


class BatchCells(NamedTuple):
    """The cells that a batch names, and the records that hold them."""

    keys: Array  # KEY
    names: Tokens  # [keys, ads]
    owners: Array  # [ads]: each ad's viewer, rising
    times: Array  # [viewers]
    viewer_hashes: Tokens  # [viewers, keys]
    shared_rows: Array  # [keys, ads]: of each shared cell, in the next two
    shared_slots: Array  # whether each row is `filled`, and when it was read
    shared_pool: Array  # CELL
    users: RecordArrays  # under `viewer_names`
    total: Array  # one CELL, of all traffic


def cell_names(keys: Keys, viewer_hashes: Tokens, ad_hashes: Tokens, ad_rows: Array, owners: Array) -> Tokens:
    """[keys, ads], for the ads at `ad_rows` of `ad_hashes`."""
    names = np.zeros((len(keys.names), len(ad_rows)), np.uint64)
    _cell_names(keys.table, viewer_hashes, ad_hashes, ad_rows, owners, names)
    return names


def viewer_names(count: int) -> Tokens:
    """What the users' records of a batch are loaded under, so that the next batch replaces them."""
    return np.arange(256, 256 * count + 1, 256, dtype=np.uint64)


def locate(batch: BatchCells) -> Array:
    """PLACE [keys, ads]: where in its pool each cell is."""
    places = np.empty(batch.names.shape, PLACE)
    places["index"] = EMPTY
    _locate(batch, np.zeros(_HINTS, np.int32), places)
    return places


def read(batch: BatchCells, places: Array) -> Readings:
    """The viewers' readings and histories. Keys with an ad column are left blank."""
    viewers = len(batch.times)
    readings = Readings.blank(viewers, len(batch.keys), viewers)
    _read(batch, places, readings)
    return readings


def read_key(batch: BatchCells, places: Array, key: int) -> Floats:
    """[ads, READING]: of each ad's cell of a shared key. One that the store did not supply reads as empty."""
    readings = np.zeros((len(batch.owners), cells.READING), np.float32)
    _read_key(batch, places[key], readings)
    return readings


def read_tastes(batch: BatchCells, known: Tastes) -> Floats:
    """[ads, TASTE]. Each viewer's posterior is worked out once."""
    found = np.zeros((len(batch.owners), TASTE), np.float32)
    if known.precision:
        _read_tastes(batch, known, tastes.new_system(), found)
    return found


def copies(batch: BatchCells, places: Array) -> Array:
    """CELL [keys, ads], for a batch of one request. An empty cell is zeros, and an unread one has NaN counts."""
    found = np.zeros(places.shape, cells.CELL)
    for key, indices in enumerate(places["index"]):
        pool = batch.users.pool if batch.keys[key]["personal"] else batch.shared_pool
        found[key, indices >= 0] = pool[indices[indices >= 0]]
    found[(found["kind"] & cells.EXPIRES > 0) & (batch.times[0] - found["last"] > cells.IDLE_SECONDS)] = 0
    found["impressions"][places["index"] == UNREAD] = np.nan
    return found


@kernel
def _cell_names(
    keys: Array, viewer_hashes: Tokens, ad_hashes: Tokens, ad_rows: Array, owners: Array, names: Tokens
) -> None:
    for key in range(len(keys)):
        by_ad = keys[key].by_ad
        for row in range(len(ad_rows) if by_ad else len(viewer_hashes)):
            viewer = viewer_hashes[owners[row] if by_ad else row, key]
            ad = ad_hashes[ad_rows[row], key] if by_ad else keys[key].kind
            if viewer != 0 and ad != 0:
                names[key, row] = viewer + ad


@step
def _user(batch: BatchCells, viewer: int) -> Any:
    return find(batch.users.headers, np.uint64(256 * (viewer + 1)))


@step
def _note(place: Any, header: Any, name: Any, index: int) -> None:
    place.read_at = header.read_at
    if index >= 0:
        place.index = index
    else:
        place.index = UNREAD if name != 0 and header.read_at == 0 else EMPTY


@kernel
def _locate(batch: BatchCells, hints: Array, places: Array) -> None:
    pool, start = batch.users.pool, 0
    for viewer in range(len(batch.times)):
        user, stop = _user(batch, viewer), start
        while stop < len(batch.owners) and batch.owners[stop] == viewer:
            stop += 1
        # Most ads are new to the user, and a hint says so without a search.
        for index in range(user.start, user.start + user.size):
            hints[pool[index].name % _HINTS] = index + 1
        for key in range(len(batch.keys)):
            first, last = (start, stop) if batch.keys[key].by_ad else (viewer, viewer + 1)
            for row in range(first, last):
                name = batch.names[key, row]
                if batch.keys[key].personal:
                    index = hints[name % _HINTS] - 1
                    if index >= 0 and pool[index].name != name:
                        index = index_of(user, pool, name)
                    _note(places[key, row], user, name, index)
                else:
                    index = batch.shared_rows[key, row]
                    slot = batch.shared_slots[index]
                    _note(places[key, row], slot, name, index if slot.filled else -1)
        for index in range(user.start, user.start + user.size):
            hints[pool[index].name % _HINTS] = 0
        start = stop


@kernel
def _read(batch: BatchCells, places: Array, readings: Readings) -> None:
    for viewer in range(len(batch.times)):
        user, viewer_hash = _user(batch, viewer), batch.viewer_hashes[viewer, HISTORY]
        read_history(user, batch.users.pool, batch.keys[HISTORY], viewer_hash, batch.times[viewer], readings, viewer)
        cells.read(batch.total[0], batch.times[viewer], readings.total[viewer])
        for key in range(len(batch.keys)):
            if not batch.keys[key].by_ad:
                pool = batch.users.pool if batch.keys[key].personal else batch.shared_pool
                index, reading = places[key, viewer].index, readings.counts[viewer, key]
                if index >= 0:
                    cells.read(pool[index], batch.times[viewer], reading)
                elif index == UNREAD:
                    reading[cells.IMPRESSIONS] = cells.UNKNOWN


@kernel
def _read_key(batch: BatchCells, places: Array, readings: Floats) -> None:
    for row in range(len(readings)):
        if places[row].index >= 0:
            cells.read(batch.shared_pool[places[row].index], batch.times[batch.owners[row]], readings[row])


@kernel
def _read_tastes(batch: BatchCells, known: Tastes, system: Floats, found: Floats) -> None:
    for row in range(len(found)):
        viewer = batch.owners[row]
        if row == 0 or viewer != batch.owners[row - 1]:
            user, viewer_hash = _user(batch, viewer), batch.viewer_hashes[viewer, HISTORY]
            tastes.infer(user, batch.users.pool, batch.keys[HISTORY], viewer_hash, batch.times[viewer], known, system)
        tastes.read(system, known, batch.keys[AD], batch.names[AD, row], found[row])
