"""Which of the history's rows a retraining replays, and which of those a version has yet to learn."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from clickprior.arrays import Array
from clickprior_training.history.counting import LOOK_BACK_ROWS, time_back
from clickprior_training.history.table import EVENTS, History

Period = tuple[float, float]
"""Its first and last time."""
STRAGGLER_SHARE = 0.01
"""Replay goes further back than usual for late rows, but not for the oldest few, up to this share of the new rows."""


class Learnt(NamedTuple):
    """What a version knows of a history. The defaults are for no version at all."""

    until: float = -math.inf
    batch: int | None = None  # None unless it was trained on this history
    trained_at: float = math.inf
    gaps: tuple[Period, ...] = ()  # passed over for want of clicks


class Outline(NamedTuple):
    """Rows in time order, without their attributes."""

    time: Array
    label: Array
    weight: Array
    imported: Array
    new: Array  # not learnt
    late: Array  # new, though older than the newest that was learnt


def with_clicks_since(history: History, learnt: Learnt) -> list[Period]:
    """The gaps in which a click has come since the version was trained."""
    if not learnt.gaps or learnt.batch is None:
        return []
    since = pl.col("clicked_in") > learnt.batch
    times = history.rows().filter(since).select("time").collect()["time"]
    return [gap for gap in learnt.gaps if times.is_between(*gap).any()]


def replay_start(history: History, learnt: Learnt, mended: list[Period]) -> float:
    """Some way before the new rows, since effects and calibration are fitted on more than those."""
    usual = time_back(history, math.nextafter(learnt.until, math.inf), LOOK_BACK_ROWS)
    earlier = history.rows().filter(pl.col("time") < usual, _is_late(learnt, mended))
    stragglers = earlier.select("time").collect()["time"].sort()
    if stragglers.is_empty():
        return usual
    newer = history.rows().filter(pl.col("time") > learnt.until).select(pl.len()).collect().item()
    spared = int(STRAGGLER_SHARE * (newer + len(stragglers)))
    return usual if spared >= len(stragglers) else float(stragglers[spared])


def outline(
    history: History, learnt: Learnt, mended: list[Period], start: float, stop: float, window_seconds: float
) -> Outline:
    """Of the rows that `reading.rows_between` gives for the same times."""
    time, late = pl.col("time"), _is_late(learnt, mended)
    in_time = (pl.col("click_time") - time <= window_seconds) | pl.col("id").is_null()
    columns = {
        "time": time,
        "label": pl.col("click_time").is_not_null() & in_time,
        "weight": pl.col("weight").cast(pl.Float32),
        "imported": pl.col("source") != EVENTS,
        "new": (time > learnt.until) | late,
        "late": late,
    }
    among = (pl.col("max.time") >= start) & (pl.col("min.time") < stop)
    read = ["id", "click_time", "weight", "source", "received"]
    frames = history.in_time_order((time >= start) & (time < stop), read, among)
    parts = [history.rows().clear().collect().select(**columns), *(frame.select(**columns) for frame in frames)]
    return Outline(*(column.to_numpy() for column in pl.concat(parts)))


def within(times: Array, periods: list[Period]) -> Array:
    """For each of some rising times, whether it is in any of the periods."""
    inside = np.zeros(len(times), bool)
    for first, last in periods:
        inside[np.searchsorted(times, first) : np.searchsorted(times, last, "right")] = True
    return inside


def _is_late(learnt: Learnt, mended: list[Period]) -> pl.Expr:
    """A version that was trained on a log cannot have learnt the events that were received afterwards."""
    if learnt.batch is None:
        came_later = (pl.col("received") > learnt.trained_at) & pl.col("received").is_not_null()
    else:
        came_later = pl.col("added_in") > learnt.batch
    for period in mended:
        came_later |= pl.col("time").is_between(*period)
    return came_later & (pl.col("time") <= learnt.until)
