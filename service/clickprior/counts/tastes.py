"""The live posterior of a user's vector, from their own latest ads.

Training gives each ad a vector f, which ends in a one. A user's vector u is what they add to the embedding that
VELF gives them, so its prior is N(0, I / precision). With c clicks on an ad where its rate promised e, of variance h,
one Newton step from there gives the posterior's mean:

    u = (Σ h f fᵀ + precision · I)⁻¹ Σ (c − e) f
"""

import math
from typing import Any, NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats, Tokens
from clickprior.counts import cells
from clickprior.counts.influence import MOST_IMPRESSIONS
from clickprior.counts.keys import kind_of
from clickprior.counts.records import find, place_of
from clickprior.jit import kernel, step

RANK = 15
SIZE = RANK + 1
"""The last entry of a user's vector is how much they click on anything."""
KEENNESS_PRECISION = 1.0
AD_VECTOR = np.dtype([("name", "<u8"), ("vector", "<f4", SIZE), ("rate", "<f4"), ("audience", "<i4")])
"""The rate is for the mean user, and the audience is how many users the vector was fitted on."""
AFFINITY, KEENNESS, TASTE = range(3)
"""The offsets in what a pair reads: float32 [TASTE], in logits."""


class Tastes(NamedTuple):
    ads: Array  # AD_VECTOR, open-addressed by the token of the ad's id. An empty entry has an unknown ad's vector
    precision: float

    @classmethod
    def of(cls, entries: Array, precision: float) -> Tastes:
        table = np.zeros(1 << (2 * len(entries)).bit_length(), AD_VECTOR)
        table[_places(table, entries["name"], claiming=True)] = entries
        table["vector"][:, RANK] = 1
        return cls(table, precision)

    def entries(self, ads: Tokens) -> Array:
        found: Array = self.ads[_places(self.ads, ads, claiming=False)]
        return found


def _places(table: Array, ads: Tokens, claiming: bool) -> Array:
    places = np.empty(len(ads), np.int64)
    _find_places(table, np.ascontiguousarray(ads), claiming, places)
    return places


@kernel
def _find_places(table: Array, ads: Tokens, claiming: bool, places: Array) -> None:
    for index in range(len(ads)):
        places[index] = place_of(table, ads[index])
        if claiming:
            table[places[index]].name = ads[index]


NO_TASTES = Tastes(np.zeros(1, AD_VECTOR), 0.0)


def new_system() -> Floats:
    """Room for one posterior: its precision matrix, and then a row for its right-hand side, which becomes its mean."""
    return np.zeros((SIZE + 1, SIZE), np.float32)


def share_that_counts(shown: Any) -> Any:
    """Of a user's impressions of one ad: repeats soon stop saying more."""
    return np.minimum(1.0, MOST_IMPRESSIONS / shown)


_share_that_counts = step(share_that_counts)


@step
def start(system: Floats, precision: float) -> None:
    for row in range(SIZE + 1):
        for column in range(SIZE):
            system[row, column] = 0
    for row in range(RANK):
        system[row, row] = precision
    system[RANK, RANK] = KEENNESS_PRECISION


@step
def observe(system: Floats, vector: Floats, excess: float, variance: float) -> None:
    for row in range(SIZE + 1):
        weight = np.float32(excess if row == SIZE else variance * vector[row])
        target = system[row]
        for column in range(len(target)):
            target[column] += weight * vector[column]


@step
def solve(system: Floats) -> None:
    """By Cholesky's factors, in place."""
    mean = system[SIZE]
    for column in range(SIZE):
        for row in range(column, SIZE + 1):
            left = system[row, column]
            for earlier in range(column):
                left -= system[row, earlier] * system[column, earlier]
            system[row, column] = math.sqrt(left) if row == column else left / system[column, column]
    for column in range(SIZE - 1, -1, -1):
        for later in range(column + 1, SIZE):
            mean[column] -= system[later, column] * mean[later]
        mean[column] /= system[column, column]


@step
def infer(user: Any, pool: Array, key: Any, viewer_hash: Any, now: float, tastes: Tastes, system: Floats) -> None:
    """From a user's record, whose cells of this key are their history."""
    start(system, tastes.precision)
    kind = kind_of(key)
    for index in range(user.start, user.start + user.size):
        cell = pool[index]
        if cell.kind == kind and cell.impressions[0] > 0 and not cells.expired(cell, now):
            ad = find(tastes.ads, cell.name - viewer_hash - key.kind)
            shown = cell.impressions[0]
            rate = ad.rate if ad.name else min(cell.expected[0] / shown, 1.0)
            share = _share_that_counts(shown)
            excess = share * (min(cell.clicks[0], shown) - shown * rate)
            observe(system, ad.vector, excess, share * shown * rate * (1 - rate))
    solve(system)


@step
def read(system: Floats, tastes: Tastes, ad_key: Any, ad_cell: Any, out: Floats) -> None:
    """What an inferred user makes of the ad that has this cell."""
    ad, mean = find(tastes.ads, ad_cell - ad_key.kind - ad_key.kind), system[SIZE]
    affinity = np.float32(0)
    for entry in range(RANK):
        affinity += mean[entry] * ad.vector[entry]
    out[AFFINITY], out[KEENNESS] = affinity, mean[RANK]
