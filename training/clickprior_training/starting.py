"""The counts from which an offline scoring starts: the history's, as it stood before the first row."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from clickprior.arrays import Array, join
from clickprior.attributes.fields import Column
from clickprior.models.model import Model
from clickprior_training.history import counting, snapshots
from clickprior_training.history.distinct import id_tokens
from clickprior_training.history.matching import TOLERANCE_SECONDS
from clickprior_training.history.table import PRUNED_BEFORE, History, reaching
from clickprior_training.logs.sorted_log import RUN_ROWS, SortedLog
from clickprior_training.logs.times import moment
from clickprior_training.progress import Progress
from clickprior_training.replay.replay import Opening
from clickprior_training.replay.scoring import reads_counts


class Notice(NamedTuple):
    text: str
    is_warning: bool = False

    def __str__(self) -> str:
        return f"Warning: {self.text}" if self.is_warning else self.text

    def log(self) -> None:
        logging.getLogger("clickprior").log(logging.WARNING if self.is_warning else logging.INFO, "%s", self)


class StartingPoint(NamedTuple):
    opening: Opening | None
    notice: Notice


def starting_point(
    history: History | None,
    model: Model,
    log: SortedLog,
    delay_seconds: float,
    progress: Progress,
    *,
    is_export: bool = True,
) -> StartingPoint:
    """It writes nothing. An export may repeat the history's rows by another clock, as rows read from it cannot."""
    if not reads_counts(model):
        return StartingPoint(None, Notice(f"Version {model.version} reads no counts."))
    past = _past(history, log.first_time) if history else None
    if history is None or past is None:
        return StartingPoint(None, _empty_start(history, model, log))
    is_replayed = _twins_in(log) if is_export else lambda frame: np.zeros(frame.height, bool)
    unseen_seconds = max(delay_seconds, TOLERANCE_SECONDS)
    keys = model.features.keys
    opening = counting.opening_as_served(history, keys, log.first_time, unseen_seconds, is_replayed, progress)
    text = f"Counts start from the history in {history.url}, as it stood before {moment(log.first_time)}: {past}."
    return StartingPoint(opening, Notice(text))


def _past(history: History, time: float) -> str | None:
    """What the history has from before this time, in words."""
    if not history.table:
        return None
    with reaching(history.url):
        earlier = history.rows().filter(pl.col("time") < time)
        rows, newest = earlier.select(pl.len(), pl.max("time")).collect().row(0)
    parts = [f"{rows:,} impressions, up to {moment(newest)}"] if rows else []
    if history.mark(PRUNED_BEFORE):
        parts.append("the counts of any earlier rows that were pruned")
    if (inherited := snapshots.inherited(history)) and inherited.header.cut.time <= time:
        parts.append("the counts that were migrated")
    return ", and ".join(parts) or None


def _empty_start(history: History | None, model: Model, log: SortedLog) -> Notice:
    if history and history.table:
        cause = f"the history in {history.url} has nothing before the first row"
    else:
        cause = f"there is no history in {history.url}" if history else "there is no history"
    if log.first_time < model.manifest.learnt_until:
        return Notice(f"Counts start empty: {cause}.")
    return Notice(
        f"Counts start empty: {cause}. The rows begin after those that the version was trained on, so scores are "
        "worse than a service's would be. Run `clickprior backfill CONFIG` on the earlier log, or check --data-dir "
        "and --event-log.",
        is_warning=True,
    )


def _twins_in(log: SortedLog) -> Callable[[pl.DataFrame], Array]:
    """A test for the history's rows that have the user and ad of one of the log's first, and nearly its time."""
    first = join(list(log.chunks(0, log.rows_until(log.first_time + TOLERANCE_SECONDS), RUN_ROWS)))
    own = pl.DataFrame({"user": first.viewer.tokens[:, 0], "ad": first.ad.tokens[:, 0], "own_time": first.time})
    earliest = own.group_by("user", "ad").min()

    def is_twin(frame: pl.DataFrame) -> Array:
        rows = frame.select(
            "time",
            user=id_tokens(frame["user_id"], Column("user", "id")),
            ad=id_tokens(frame["ad_id"], Column("ad", "id")),
        )
        paired = rows.join(earliest, on=["user", "ad"], how="left", maintain_order="left")
        return (paired["own_time"] - paired["time"] <= TOLERANCE_SECONDS).fill_null(False).to_numpy()

    return is_twin
