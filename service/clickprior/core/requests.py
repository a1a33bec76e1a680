"""Readings for a batch of requests: a few viewers, each with many ads.

`owners` gives each ad's viewer. A key with an ad column is read for every ad. Any other is the same for a
whole request, so it is read once, into the row that has its viewer's number.
"""

import numpy as np

from clickprior.core import cells
from clickprior.core.arrays import Array, Floats, Tokens
from clickprior.core.counting import Readings, recall
from clickprior.core.jit import kernel
from clickprior.core.keys import HISTORY, Keys
from clickprior.core.records import Records, find, position


def request_cells(keys: Keys, viewer_parts: Tokens, ad_parts: Tokens, slots: Array, owners: Array) -> Tokens:
    """[ads, keys]. The ads' parts are the rows `slots` of `ad_parts`."""
    names = np.zeros((len(slots), len(keys.names)), np.uint64)
    _request_cells(keys.table, viewer_parts, ad_parts, slots, owners, names)
    return names


@kernel
def _request_cells(
    keys: Array, viewer_parts: Tokens, ad_parts: Tokens, slots: Array, owners: Array, names: Tokens
) -> None:
    for key in range(len(keys)):
        by_ad = keys[key].by_ad
        for row in range(len(slots) if by_ad else len(viewer_parts)):
            viewer = viewer_parts[owners[row] if by_ad else row, key]
            ad = ad_parts[slots[row], key] if by_ad else keys[key].kind
            if viewer != 0 and ad != 0:
                names[row, key] = viewer + ad


def stale_names(keys: Keys, shared: Records, names: Tokens, fresh_since: float) -> list[int]:
    """The shared records among `names` that have to be read from the store."""
    stale = np.empty(names.size, np.uint64)
    return list(set(stale[: _stale_names(shared.slots, keys.table, names, fresh_since, stale)].tolist()))


@kernel
def _stale_names(slots: Array, keys: Array, names: Tokens, fresh_since: float, stale: Tokens) -> int:
    count = 0
    for key in range(len(keys)):
        for row in range(0 if keys[key].personal else len(names)):
            if names[row, key] != 0 and find(slots, names[row, key]).read_at <= fresh_since:
                stale[count] = names[row, key]
                count += 1
    return count


def viewer_names(count: int) -> Tokens:
    """What the users' records of a batch are loaded under, so that the next batch replaces them."""
    return np.arange(256, 256 * count + 1, 256, dtype=np.uint64)


def read_requests(
    keys: Keys,
    shared: Records,
    users: Records,
    names: Tokens,
    viewer_parts: Tokens,
    owners: Array,
    times: Array,
) -> Readings:
    """A record that was never read from the store gives `UNKNOWN`."""
    readings = Readings.blank(len(names), len(keys.names), len(times))
    tables = shared.slots, shared.pool, users.slots, users.pool, keys.table
    _read_requests(*tables, names, viewer_parts, owners, times, *readings)
    return readings


@kernel
def _read_requests(
    slots: Array, pool: Array, user_slots: Array, user_pool: Array, keys: Array,
    names: Tokens, viewer_parts: Tokens, owners: Array, times: Array,
    counts: Floats, history: Tokens, memories: Floats,
) -> None:  # fmt: skip
    for viewer in range(len(times)):
        own = find(user_slots, np.uint64(256 * (viewer + 1)))
        recall(
            own,
            user_pool,
            keys,
            viewer_parts[viewer, HISTORY],
            times[viewer],
            history[viewer],
            memories[viewer],
        )
    for key in range(len(keys)):
        personal, by_ad = keys[key].personal, keys[key].by_ad
        held = user_pool if personal else pool
        for row in range(len(names) if by_ad else len(times)):
            name, viewer = names[row, key], owners[row] if by_ad else row
            slot = find(user_slots, np.uint64(256 * (viewer + 1))) if personal else find(slots, name)
            index = position(slot, held, name)
            if index >= 0:
                cells.read(held[index], times[viewer], counts[row, key])
            if name != 0 and slot.read_at == 0:
                counts[row, key, cells.IMPRESSIONS] = cells.UNKNOWN
