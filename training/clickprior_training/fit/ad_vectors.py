"""The ads' vectors for the live posterior, by alternating ridge regressions on what users did with them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from clickprior.arrays import Array, Floats, take
from clickprior.counts import tastes
from clickprior.counts.counting import Counts
from clickprior.counts.keys import HISTORY, USER
from clickprior.counts.records import HISTORY_KIND
from clickprior.counts.tastes import AD_VECTOR, NO_TASTES, RANK, SIZE, Tastes
from clickprior.jit import kernel
from clickprior_training.logs.rows import Rows
from clickprior_training.parallel import ranks

MOST_PAIRS, FEWEST_PAIRS = 2_000_000, 1000
FEWEST_ADS = 3
"""A user who has seen fewer says nothing of which ads are alike."""
SWEEPS = 16
NOISE_SHARE = 0.8
"""The precision shrinks every singular value by as much. It is this share of the largest that chance would give."""


class Observations(NamedTuple):
    """Of one party's vectors, in the order of their owners."""

    owner: Array
    other: Array
    excess: Floats
    variance: Floats


def pairs_in_rows(chunks: Iterable[Rows]) -> pl.DataFrame:
    """How often each `user` was `shown` each `ad`, and their `clicks`."""
    frames = [
        pl.DataFrame({"user": rows.viewer.tokens[:, 0], "ad": rows.ad.tokens[:, 0], "shown": rows.weight}).with_columns(
            clicks=pl.col("shown") * rows.label
        )
        for rows in chunks
    ]
    return pl.concat(frames).filter(pl.col("user") != 0, pl.col("shown") > 0).group_by("user", "ad").sum()


def pairs_in_histories(counts: Counts) -> pl.DataFrame:
    """The same for a sample of the users, whose rows may be long gone. A cell's name is a sum of tokens."""
    names, kinds = counts.records.names(), counts.keys.table["kind"]
    names = names[counts.records.headers_of(names)["size"] > FEWEST_ADS]
    frames: list[pl.DataFrame] = []
    for part in np.array_split(names, 1 + len(names) // 1024):
        cells, sizes = counts.records.cells(part)
        own = (cells["kind"] == HISTORY_KIND) & (cells["impressions"][:, 0] > 0)
        cells, users = cells[own], part.repeat(sizes)[own] - kinds[USER] - kinds[USER]
        ads = cells["name"] - users - kinds[HISTORY] - kinds[HISTORY]
        shown, clicks = cells["impressions"][:, 0], cells["clicks"][:, 0]
        frames.append(pl.DataFrame({"user": users, "ad": ads, "shown": shown, "clicks": clicks}))
        if sum(map(len, frames)) > MOST_PAIRS // ranks.world_size():
            break
    return pl.concat(ranks.gather(pl.concat(frames)))


def fit_ad_vectors(pairs: pl.DataFrame, alpha: float, beta: float, earlier: Tastes = NO_TASTES) -> Tastes:
    """An ad keeps its `earlier` vector if that was fitted on more users than these pairs have."""
    pairs = pairs.filter(pl.len().over("user") >= FEWEST_ADS).sort("user", "ad")
    if pairs.height < FEWEST_PAIRS:
        return earlier
    users = np.unique(pairs["user"], return_inverse=True)[1]
    tokens, ads, audiences = np.unique(pairs["ad"], return_inverse=True, return_counts=True)
    shown, clicks = pairs["shown"].to_numpy(), pairs["clicks"].to_numpy()
    share = tastes.share_that_counts(shown)
    rates = (np.bincount(ads, share * clicks) + alpha) / (np.bincount(ads, share * shown) + alpha + beta)
    expected = share * shown * rates[ads]
    excess, variance = (own.astype(np.float32) for own in (share * clicks - expected, expected * (1 - rates[ads])))
    by_user = Observations(users, ads, excess, variance)
    by_ad = take(Observations(ads, users, excess, variance), np.argsort(ads, kind="stable"))
    precision = NOISE_SHARE * sum(np.sqrt(np.bincount(own, variance).mean()) for own in (users, ads))

    before = earlier.entries(tokens)
    kept = before["audience"] > audiences
    of_users = np.zeros((users.max() + 1, SIZE), np.float32)
    of_ads = np.random.default_rng(0).normal(0, 0.3, (len(tokens), SIZE)).astype(np.float32)
    of_ads[:, RANK] = 0
    for _ in range(SWEEPS):
        of_ads[kept, :RANK] = before["vector"][kept, :RANK]
        _regress(by_user, of_ads, precision, tastes.new_system(), np.ones(SIZE, np.float32), of_users)
        _regress(by_ad, of_users, precision, tastes.new_system(), np.ones(SIZE, np.float32), of_ads)

    entries = np.zeros(len(tokens), AD_VECTOR)
    entries["name"], entries["audience"], entries["vector"] = tokens, audiences, of_ads
    entries["rate"] = (rates + rates * (1 - rates) * of_ads[:, RANK]).clip(rates / 3, 1 - (1 - rates) / 3)
    entries[kept] = before[kept]
    return Tastes.of(entries, precision)


@kernel
def _regress(seen: Observations, others: Floats, precision: float, system: Floats, vector: Floats, out: Floats) -> None:
    """Each owner's posterior, given the other party's vectors. Here a vector ends in its owner's own level."""
    index = 0
    for owner in range(len(out)):
        tastes.start(system, precision)
        while index < len(seen.owner) and seen.owner[index] == owner:
            other, variance = others[seen.other[index]], seen.variance[index]
            for entry in range(RANK):
                vector[entry] = other[entry]
            tastes.observe(system, vector, seen.excess[index] - variance * other[RANK], variance)
            index += 1
        tastes.solve(system)
        for entry in range(SIZE):
            out[owner, entry] = system[SIZE, entry]
