"""The ads' count features for a worker, which keeps each cell's dictionary while the cell and the second last."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats, reserved
from clickprior.counts import cells
from clickprior.counts.batch import UNREAD, BatchCells, read_key, read_tastes
from clickprior.counts.counting import Readings
from clickprior.features.counts import Encoding, encode_reading
from clickprior.features.inputs import Features, PairCounts
from clickprior.jit import kernel

_STAMP = np.dtype([("name", "u8"), ("read_at", "f8"), ("second", "f8"), ("traffic_scale", "f8"), ("levelling", "f8")])


class _Kept(NamedTuple):
    """Beside a pool of cells: the dictionary of each, and what it was made from."""

    stamps: Array
    dictionaries: Floats


class _Cache(NamedTuple):
    shared: _Kept
    users: _Kept
    absent: Floats  # [2, priors, width]: the dictionaries of `EMPTY` and `UNREAD` cells, at those indices
    reading: Floats  # scratch


class CachedEncoder:
    def __init__(self, features: Features) -> None:
        self._encoder = encoder = features.pair_counts
        self._features = features
        blanks = np.zeros((2, encoder.keys, cells.READING), np.float32)
        blanks[UNREAD, :, cells.IMPRESSIONS] = cells.UNKNOWN
        absent = encoder.encode(blanks).reshape(2, len(encoder.priors), encoder.width)
        self._cache = _Cache(self._room(1), self._room(1), absent, np.zeros(cells.READING, np.float32))

    def _room(self, size: int) -> _Kept:
        return _Kept(reserved(_STAMP, size), reserved(np.float32, size, self._encoder.width))

    def _beside(self, pool: Array, kept: _Kept) -> _Kept:
        return kept if len(kept.stamps) >= len(pool) else self._room(len(pool))

    def encode(self, batch: BatchCells, places: Array, viewers: Readings) -> PairCounts:
        """As `Features.of_pairs` gives them."""
        shared, users, absent, reading = self._cache
        shared, users = self._beside(batch.shared_pool, shared), self._beside(batch.users.pool, users)
        self._cache = _Cache(shared, users, absent, reading)
        weights = np.empty((len(batch.owners), *absent.shape[1:]), np.float32)
        read, tastes = partial(read_key, batch, places), read_tastes(batch, self._features.tastes)
        found = self._features.corrections(read, tastes, viewers.total, batch.owners)
        scales, levellings = self._encoder.traffic_scales(viewers.total), self._features.levellings(read, found)
        _encode(batch, places, scales, levellings, self._encoder.encoding, self._cache, weights)
        return PairCounts(weights.reshape(len(weights), -1), found)


@kernel
def _encode(
    batch: BatchCells,
    places: Array,
    scales: Array,
    levellings: Array,
    encoding: Encoding,
    cache: _Cache,
    weights: Floats,
) -> None:
    for field in range(len(encoding.priors)):
        prior = encoding.priors[field]
        personal = batch.keys[prior.key].personal
        pool = batch.users.pool if personal else batch.shared_pool
        stamps, dictionaries = cache.users if personal else cache.shared
        for row in range(len(weights)):
            place, name = places[prior.key, row], batch.names[prior.key, row]
            if place.index < 0:
                source = cache.absent[place.index, field]
            else:
                source, stamp = dictionaries[place.index], stamps[place.index]
                second, scale = math.floor(batch.times[batch.owners[row]]), scales[batch.owners[row]]
                levelling = levellings[row] if prior.levelled else 1.0
                same_cell = stamp.name == name and stamp.read_at == place.read_at and stamp.levelling == levelling
                if not (same_cell and stamp.second == second and stamp.traffic_scale == scale):
                    stamp.name, stamp.read_at, stamp.second, stamp.traffic_scale = name, place.read_at, second, scale
                    stamp.levelling = levelling
                    cache.reading[:] = 0
                    cells.read(pool[place.index], second, cache.reading)
                    encode_reading(cache.reading, scale, levelling, prior, encoding, source)
            target = weights[row, field]
            for entry in range(len(target)):
                target[entry] = source[entry]
