"""Taking users out of the inherited snapshot, which cannot be counted again without them."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from clickprior.arrays import Array, Tokens
from clickprior.counts.cells import CELL, LIFETIME
from clickprior.counts.counting import Counts
from clickprior.counts.keys import AD, ALWAYS, HISTORY, USER, Key, Keys, sides_for
from clickprior_training.history.snapshots import Cells
from clickprior_training.history.tallies import as_tallies

_TOTAL = np.uint64(1)
_BUILT_IN = Keys(ALWAYS, *sides_for(ALWAYS))


def _cells_of(users: Tokens) -> Tokens:
    """[users, ALWAYS], with an ad whose token is 1."""
    return _BUILT_IN.cells(users[:, None], np.ones((len(users), 1), np.uint64))


def user_cells(users: Tokens) -> Tokens:
    """Also the names of their records."""
    return _cells_of(users)[:, USER]


def without_users(held: Cells, keys: Sequence[Key], users: Tokens, rows: pl.DataFrame) -> Cells:
    """`rows` are such of their impressions as the history has, from `with_cells`.

    Where those are not all, a user's own record says which ads they saw, as far as it remembers.
    """
    bound = Keys(keys, *sides_for(keys))
    tallies = as_tallies(rows.with_columns(pl.col(pl.UInt64).fill_null(0)), keys)
    theirs = np.isin(held.records, user_cells(users))
    shares = np.zeros(len(tallies.time), CELL)
    shares["first"] = shares["last"] = tallies.time
    shares["impressions"] = tallies.weight[:, None]
    shares["clicks"] = (tallies.weight * (np.isfinite(tallies.click_time) & (tallies.clicked_in == 0)))[:, None]

    lacking = _lacking_rows(held, theirs, tallies.cells[:, USER], tallies.weight)
    complete = ~np.isin(tallies.cells[:, USER], lacking)
    seen_ads, seen = _remembered_ads(held, users, lacking)
    by_ad = np.concatenate([tallies.cells[complete, AD], seen_ads]), np.concatenate([shares[complete], seen])
    others = [place for place, key in enumerate(bound.table) if not key["personal"] and place != AD]

    counts = Counts(bound)
    counts.records.add(held.records[~theirs], held.cells[~theirs])
    total = held.total.copy()
    total["name"] = _TOTAL
    counts.records.add(total["name"].copy(), total)
    for names, cells in [
        by_ad,
        (np.full(len(by_ad[0]), _TOTAL), by_ad[1]),
        *((tallies.cells[:, n], shares) for n in others),
    ]:
        _subtract(counts, names, cells)
    left = Cells.of(counts)
    is_total = left.records == _TOTAL
    kept = ~is_total & (left.cells["impressions"][:, LIFETIME] > 1e-6)
    return Cells(left.records[kept], left.cells[kept], left.cells[is_total])


def _lacking_rows(held: Cells, theirs: Array, row_users: Tokens, weights: Array) -> Tokens:
    """The users whose impressions outnumber their rows."""
    own = held.cells[theirs & (held.cells["name"] == held.records)]
    in_rows = pl.DataFrame({"user": row_users, "weight": weights}).group_by("user").sum()
    counted = pl.DataFrame({"user": own["name"].copy(), "impressions": own["impressions"][:, LIFETIME].copy()})
    both = counted.join(in_rows, on="user", how="left").fill_null(0.0)
    return both.filter(pl.col("impressions") > pl.col("weight") + 1e-6)["user"].to_numpy()


def _remembered_ads(held: Cells, users: Tokens, records: Tokens) -> tuple[Tokens, Array]:
    """The ads' cells that these records have a share in, and each share."""
    is_pair = (held.cells["kind"] | 1) == (_BUILT_IN.table["kind"][HISTORY] | 1)
    wanted = is_pair & np.isin(held.records, records)
    named = _cells_of(users)
    named = named[np.argsort(named[:, USER])]
    owners = named[np.searchsorted(named[:, USER], held.records[wanted])]
    return held.cells["name"][wanted] - owners[:, HISTORY] + owners[:, AD], held.cells[wanted]


def _subtract(counts: Counts, names: Tokens, shares: Array) -> None:
    """Expected clicks go in proportion to the impressions."""
    known = counts.records.headers_of(np.ascontiguousarray(names))["size"] == 1
    names, shares = names[known], shares[known]
    before, _ = counts.records.cells(names)
    rate = before["expected"][:, LIFETIME] / before["impressions"][:, LIFETIME].clip(1e-9)
    negative = np.zeros(len(names), CELL)
    negative["name"], negative["kind"] = names, before["kind"]
    negative["first"], negative["last"] = before["first"], np.minimum(shares["last"], before["last"])
    negative["impressions"], negative["clicks"] = -shares["impressions"], -shares["clicks"]
    negative["expected"] = negative["impressions"] * rate[:, None]
    counts.records.add(names, negative)
