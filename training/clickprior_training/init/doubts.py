"""What may be wrong with a label, a time or an id that can be read. Each doubt follows the column's name, or is ""."""

import time
from typing import NamedTuple

import numpy as np
import polars as pl

from clickprior.arrays import Array
from clickprior_training.init.profiling import numbers_of
from clickprior_training.init.sampling import Sample
from clickprior_training.logs import columns
from clickprior_training.logs.times import moment

CLOCK_ERROR_SECONDS = 300
LARGE_SHARE = {"user": 0.05, "ad": 0.25}


class Busiest(NamedTuple):
    id: str
    share: float


def of_label(log: Sample, label: str, aggregated: bool) -> str:
    if columns.labels(log, label).max() < 1:
        return "has no click in the rows that were sampled"
    if columns.texts(log, label).has_nulls():
        return "is empty in some rows, which are read as 0: not clicked"
    if not aggregated and (clicks := numbers_of(log, label)) is not None and (clicks > 1).any():
        return "is above 1 in some rows, each read as one click. If a row is many impressions, set [log] impressions"
    return ""


def of_times(seconds: Array, time_zone: str) -> str:
    latest = float(np.nanmax(seconds, initial=0))
    if missing := int(np.isnan(seconds).sum()):
        return f"is empty in {missing:,} of {len(seconds):,} rows. Every row needs a time"
    if latest > time.time() + CLOCK_ERROR_SECONDS:
        remedy = (
            f"Times that name no zone are read in {time_zone}. For another, set [log] time_zone, or pass --time-zone"
        )
        return f"runs to {moment(latest)}, which is ahead of the clock. {remedy}"
    if seconds.min() == latest:
        return "has one value, so no row comes before another"
    if not np.nan_to_num(seconds % 86_400).any():
        return "has dates but no times of day, so all of a day's rows are at midnight"
    return ""


def ids_of(log: Sample, name: str, source: str) -> pl.Series:
    """Null where a row names nobody."""
    return columns.user_ids(log, name) if source == "user" else columns.texts(log, name)


def busiest(ids: pl.Series, source: str) -> Busiest | None:
    """An id that has a large share of the rows, and far more than the others have."""
    counts = ids.drop_nulls().alias("id").value_counts().sort("count", "id", descending=True)
    if counts.height < 2:
        return None
    value, rows = counts.row(0)
    stands_out = rows >= 10 and rows > 4 * counts["count"][1:].to_numpy().mean()
    return Busiest(value, rows / len(ids)) if stands_out and rows >= LARGE_SHARE[source] * len(ids) else None


def of_ids(log: Sample, name: str, source: str) -> str:
    ids = ids_of(log, name, source)
    if found := busiest(ids, source):
        return f"is {found.id!r} in {found.share:.0%} of the rows. If that stands for an unknown {source}, empty it"
    if (share := ids.null_count() / len(ids)) >= LARGE_SHARE[source]:
        return f"names no {source} in {share:.0%} of the rows, which get no counts of the {source}"
    if len(ids) == log.log_rows and ids.count() > 20 and ids.drop_nulls().is_unique().all():
        return f"has no value twice. If it is not the {source}'s id, pass --{source}"
    return ""
