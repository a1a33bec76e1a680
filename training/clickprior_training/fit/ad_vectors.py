"""The ads' vectors for the live posterior, by alternating ridge regressions on the users' histories."""

from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats, Tokens, join, take
from clickprior.counts import tastes
from clickprior.counts.counting import Counts
from clickprior.counts.keys import HISTORY, USER
from clickprior.counts.records import HISTORY_KIND
from clickprior.counts.tastes import NO_TASTES, RANK, SIZE, Tastes
from clickprior.jit import kernel
from clickprior_training.parallel import ranks

MOST_PAIRS, FEWEST_PAIRS = 2_000_000, 1000
FEWEST_ADS = 3
"""A shorter history says nothing of which ads are alike."""
SWEEPS = 8
NOISE_SHARE = 0.8
"""The precision shrinks every singular value by as much. It is this share of the largest that chance would give."""


class Pairs(NamedTuple):
    """What users did with ads."""

    user: Array
    ad: Array
    excess: Floats
    variance: Floats


def fit_ad_vectors(counts: Counts) -> Tastes:
    pairs = join(ranks.gather(_histories(counts)))
    if len(pairs.user) < FEWEST_PAIRS:
        return NO_TASTES
    users = np.unique(pairs.user, return_inverse=True)[1]
    tokens, ads = np.unique(pairs.ad, return_inverse=True)
    by_user = take(pairs._replace(user=users, ad=ads), np.argsort(users, kind="stable"))
    by_ad = take(pairs._replace(user=ads, ad=users), np.argsort(ads, kind="stable"))
    precision = NOISE_SHARE * sum(np.sqrt(np.bincount(own, pairs.variance).mean()) for own in (users, ads))

    of_users = np.zeros((users.max() + 1, SIZE), np.float32)
    of_ads = np.random.default_rng(0).normal(0, 0.3, (len(tokens), SIZE)).astype(np.float32)
    of_ads[:, RANK] = 0
    for _ in range(SWEEPS):
        _regress(by_user, of_ads, precision, tastes.new_system(), np.ones(SIZE, np.float32), of_users)
        _regress(by_ad, of_users, precision, tastes.new_system(), np.ones(SIZE, np.float32), of_ads)
    return Tastes.of(tokens, of_ads[:, :RANK], precision)


def _histories(counts: Counts) -> Pairs:
    """Of a sample of the users. An ad's token is what is left of a cell's name without its key's and its user's."""
    names, kinds = counts.records.names(), counts.keys.table["kind"]
    long_enough = names[counts.records.headers_of(names)["size"] > FEWEST_ADS]
    found: list[Pairs] = []
    for part in np.array_split(long_enough, 1 + len(long_enough) // 1024):
        cells, sizes = counts.records.cells(part)
        own = (cells["kind"] == HISTORY_KIND) & (cells["impressions"][:, 0] > 0)
        cells, users = cells[own], part.repeat(sizes)[own]
        ads: Tokens = cells["name"] - users + (kinds[[USER]] - kinds[[HISTORY]]) * np.uint64(2)
        found.append(Pairs(users, ads, *np.empty((2, len(ads)), np.float32)))
        _weigh(cells, found[-1])
        if sum(len(pairs.user) for pairs in found) > MOST_PAIRS // ranks.world_size():
            break
    return join(found)


@kernel
def _weigh(cells: Array, pairs: Pairs) -> None:
    for index in range(len(cells)):
        pairs.excess[index], pairs.variance[index] = tastes.evidence(cells[index])


@kernel
def _regress(pairs: Pairs, others: Floats, precision: float, system: Floats, vector: Floats, found: Floats) -> None:
    """The posterior of each `user`, given the other party's vectors. A vector ends in its owner's own level."""
    index = 0
    for owner in range(len(found)):
        tastes.start(system, precision)
        while index < len(pairs.user) and pairs.user[index] == owner:
            other, variance = others[pairs.ad[index]], pairs.variance[index]
            for entry in range(RANK):
                vector[entry] = other[entry]
            tastes.observe(system, vector, pairs.excess[index] - variance * other[RANK], variance)
            index += 1
        tastes.solve(system)
        for entry in range(SIZE):
            found[owner, entry] = system[SIZE, entry]
