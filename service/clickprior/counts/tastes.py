"""The live posterior of a user's vector, from their own latest ads.

Training gives each ad a vector f, which ends in a one. A user's vector u is what they add to the embedding that
VELF gives them, so its prior is N(0, I / precision). With c clicks on an ad where e were expected, of variance h,
one Newton step from there gives the posterior's mean:

    u = (Σ h f fᵀ + precision · I)⁻¹ Σ (c − e) f
"""

import math
from typing import Any, NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats
from clickprior.counts import cells
from clickprior.counts.influence import MOST_IMPRESSIONS
from clickprior.counts.keys import kind_of
from clickprior.counts.records import find
from clickprior.jit import step

RANK = 15
SIZE = RANK + 1
"""The last entry of a user's vector is how much they click on anything."""
KEENNESS_PRECISION = 1.0
AD_VECTOR = np.dtype([("name", "<u8"), ("vector", "<f4", SIZE)])
AFFINITY, KEENNESS, TASTE = range(3)
"""The offsets in what a pair reads: float32 [TASTE], in logits."""


class Tastes(NamedTuple):
    ads: Array  # AD_VECTOR, open-addressed by the token of the ad's id. An empty entry has an unknown ad's vector
    precision: float

    @classmethod
    def of(cls, ads: Array, vectors: Floats, precision: float) -> "Tastes":
        """From distinct tokens, and their vectors [ads, RANK]."""
        table = np.zeros(1 << (2 * len(ads)).bit_length(), AD_VECTOR)
        table["vector"][:, RANK] = 1
        places = (ads >> np.uint64(8)).astype(np.int64)
        while len(ads):  # as `find` will look for them: whoever finds a place taken tries the next
            places %= len(table)
            free = table["name"][places] == 0
            table["name"][places[free]] = ads[free]
            seated = table["name"][places] == ads
            table["vector"][places[seated], :RANK] = vectors[seated]
            ads, vectors, places = ads[~seated], vectors[~seated], places[~seated] + 1
        return cls(table, precision)


NO_TASTES = Tastes(np.zeros(1, AD_VECTOR), 0.0)


def new_system() -> Floats:
    """Room for one posterior: its precision matrix, and then a row for its right-hand side, which becomes its mean."""
    return np.zeros((SIZE + 1, SIZE), np.float32)


@step
def evidence(cell: Any) -> tuple[float, float]:
    """A user's excess of clicks on one ad, and its variance. Repeats of an ad soon stop adding to either."""
    shown = cell.impressions[0]
    expected, share = min(cell.expected[0], shown), min(1.0, MOST_IMPRESSIONS / shown)
    return share * (min(cell.clicks[0], shown) - expected), share * expected * (1 - expected / shown)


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
            excess, variance = evidence(cell)
            observe(system, find(tastes.ads, cell.name - viewer_hash - key.kind).vector, excess, variance)
    solve(system)


@step
def read(system: Floats, tastes: Tastes, ad_key: Any, ad_cell: Any, out: Floats) -> None:
    """What an inferred user makes of the ad that has this cell."""
    vector, mean = find(tastes.ads, ad_cell - ad_key.kind - ad_key.kind).vector, system[SIZE]
    affinity = np.float32(0)
    for entry in range(RANK):
        affinity += mean[entry] * vector[entry]
    out[AFFINITY], out[KEENNESS] = affinity, mean[RANK]
