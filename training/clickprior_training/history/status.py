"""What a history holds."""

from typing import NamedTuple

import polars as pl

from clickprior.events.event_log import EventLog
from clickprior.settings import Settings
from clickprior_training.history.snapshots import Snapshots
from clickprior_training.history.table import EVENTS, PRUNED_BEFORE, History
from clickprior_training.history.tallies import Pruned
from clickprior_training.history.tombstones import Tombstones


class Status(NamedTuple):
    impressions: int
    clicks: int
    from_events: int
    first_time: float | None
    last_time: float | None
    batch: int
    pruned_before: int | None
    pruned_rows: int
    erased_users: int
    row_bytes: int
    count_bytes: int  # of snapshots and pruned rows
    tail_bytes: int


def status(settings: Settings) -> Status:
    history = History.of(settings)
    sums = history.rows().select(
        impressions=pl.sum("weight").round().cast(int),
        clicks=pl.col("weight").filter(pl.col("click_time").is_not_null()).sum().round().cast(int),
        from_events=(pl.col("source") == EVENTS).sum(),
        first_time=pl.min("time"),
        last_time=pl.max("time"),
    )
    return Status(
        **sums.collect().row(0, named=True),
        batch=history.batch,
        pruned_before=history.mark(PRUNED_BEFORE),
        pruned_rows=sum(frame.height for frame in Pruned(history).frames()),
        erased_users=len(Tombstones(history).users),
        row_bytes=int(history.files["size_bytes"].sum()),
        count_bytes=Snapshots(history).size_bytes() + Pruned(history).size_bytes(),
        tail_bytes=EventLog(settings.event_log_url, "events").waiting_bytes(),
    )
