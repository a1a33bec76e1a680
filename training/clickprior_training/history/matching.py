"""Telling that a row of an exported log is an impression that the history has. They share no id."""

from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import json

from clickprior.arrays import Array, Tokens
from clickprior.jit import kernel

TOLERANCE_SECONDS = 5.0
"""An ad server's log and the events that it sends may take their times from different clocks."""
ALIKE = ("time", "click_time", "user_id", "ad_id")
"""The columns that `pairs` needs."""
OBJECTS = ("user", "context", "ad")


class Pairs(NamedTuple):
    """Places in two frames. No place comes twice."""

    new: Array
    old: Array
    exact: Array  # in the same second


def pairs(new: pl.DataFrame, old: pl.DataFrame, may_differ: Array) -> Pairs:
    """Rows with one user and ad, in the same second, or within the tolerance for the old rows that `may_differ`.

    Where many rows look alike, those with the same outcome pair off first.
    """
    free_new, free_old = np.ones(new.height, bool), np.ones(old.height, bool)
    found = []
    for by_outcome, exact in ((True, True), (True, False), (False, True), (False, False)):
        own_new, new_names, new_times = _in_order(new, free_new, by_outcome, exact)
        own_old, old_names, old_times = _in_order(old, free_old & (may_differ | exact), by_outcome, exact)
        partners = np.full(len(own_new), -1)
        _pair_off(new_names, new_times, old_names, old_times, 0.0 if exact else TOLERANCE_SECONDS, partners)
        paired_new, paired_old = own_new[partners >= 0], own_old[partners[partners >= 0]]
        free_new[paired_new], free_old[paired_old] = False, False
        found.append((paired_new, paired_old, np.full(len(paired_new), exact)))
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))


def _in_order(rows: pl.DataFrame, wanted: Array, by_outcome: bool, exact: bool) -> tuple[Array, Tokens, Array]:
    parts = [pl.col("user_id").fill_null(""), pl.col("ad_id").fill_null("")]
    parts += [pl.col("click_time").is_null()] * by_outcome
    time = pl.col("time").round(3).floor() if exact else pl.col("time")
    chosen = rows.select(*ALIKE).with_row_index("place").filter(pl.Series(wanted))
    ordered = chosen.select("place", time, name=pl.struct(parts).hash()).sort("name", "time", "place")
    places, names, times = (ordered[name].to_numpy(writable=True) for name in ("place", "name", "time"))
    return places.astype(np.int64), names, times


@kernel
def _pair_off(
    new_names: Tokens, new_times: Array, old_names: Tokens, old_times: Array, tolerance: float, partners: Array
) -> None:
    """Each new row takes the earliest old one that is near enough, which leaves the fewest over."""
    old = 0
    for new in range(len(new_names)):
        name, time = new_names[new], new_times[new]
        while old < len(old_names) and (
            old_names[old] < name or (old_names[old] == name and old_times[old] < time - tolerance)
        ):
            old += 1
        if old < len(old_names) and old_names[old] == name and old_times[old] <= time + tolerance:
            partners[new] = old
            old += 1


def completed(old: pl.Series, new: pl.Series) -> pl.Series:
    """JSON objects, with the attributes that only the new ones have. Null where the old one lacks nothing."""
    both = pl.DataFrame({"old": old, "new": new})
    differing = both.filter(pl.col("old").ne_missing(pl.col("new"))).unique()
    whole = pl.Series([_completed(*texts) for texts in differing.iter_rows()], dtype=pl.String)
    merged = differing.with_columns(whole=whole)
    return both.join(merged, on=["old", "new"], how="left", nulls_equal=True, maintain_order="left")["whole"]


def _completed(old: str | None, new: str | None) -> str | None:
    held, offered = json.decode(old or "{}"), json.decode(new or "{}")
    lacking = {name: value for name, value in offered.items() if value is not None and held.get(name) is None}
    return json.encode(held | lacking).decode() if lacking else None


def is_same_traffic(paired: float, new_rows: float, old_rows: float) -> bool:
    """Of the rows that two sources have for one period. A few pairs among many rows are a coincidence."""
    return paired >= max(1, 0.5 * min(new_rows, old_rows))
