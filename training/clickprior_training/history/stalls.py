"""Periods in which impressions reached the service and their clicks did not."""

import logging
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from clickprior.arrays import Array, take
from clickprior_training.history.new_rows import Outline, Period
from clickprior_training.logs import lag

logger = logging.getLogger("clickprior")
STALL_CLICKS = 15
"""A stream that should have had this many clicks, and had none, has stalled."""
USUAL_ROWS = 200_000
FALL_SHARE, LASTING_SECONDS = 0.25, 12 * 3600
"""A click rate under this share of the usual one is taken for a fault, until clicks have kept coming for so long."""
NOTABLE_SHARE = 0.5
"""Under this share, runs without clicks are judged by the new rate."""
_IF_REAL = (
    "A click counts only within --window of its impression, so send a late one with its own timestamp. "
    f"A real fall in the click rate is learnt once it has lasted {LASTING_SECONDS // 3600} hours, or with --force."
)


def silences(labels: Array, weights: Array, usual_rate: float) -> list[range]:
    """The runs of rows, oldest first, that have no click where they should have had many."""
    ends = np.concatenate([[-1], np.flatnonzero(labels), [len(labels)]])
    expected = np.append(0, np.cumsum(weights)) * usual_rate
    starts, stops = ends[:-1] + 1, ends[1:]
    long = expected[stops] - expected[starts] > STALL_CLICKS * (1 + 3 * usual_rate)
    return list(map(range, starts[long], stops[long], strict=True))


class Fall(NamedTuple):
    """The click rate has been far lower from one row on, and still is."""

    first: int
    share: float  # of the usual rate
    seconds: float  # over which clicks have come since


def find_fall(rows: Outline, usual_rate: float) -> Fall | None:
    new = np.flatnonzero(rows.new)
    clicks, due = (np.cumsum(each[new][::-1], dtype=float)[::-1] for each in (rows.label, rows.weight * usual_rate))
    shares = clicks / np.maximum(due, 1e-12)
    is_low = (shares < NOTABLE_SHARE) & (clicks > 0)
    evidence = np.where(is_low, xlogy(clicks, shares) - clicks + due, 0)  # that the rate has been lower since that row
    latest = int(np.argmax(clicks <= STALL_CLICKS)) if len(new) else 0
    if evidence.max(initial=0) < lag.LEAST_EVIDENCE or not is_low[latest]:
        return None
    first = int(evidence.argmax())
    click_times = rows.time[new[first:]][rows.label[new[first:]]]
    seconds = click_times[-1] - click_times[0] if len(click_times) >= STALL_CLICKS else 0.0
    return Fall(int(new[first]), float(shares[first]), float(seconds))


def allowing_for(fall: Fall | None, rows: Outline) -> Outline:
    """From the fall on, rows weigh so much less that no more clicks are due than came."""
    if fall is None:
        return rows
    return rows._replace(weight=rows.weight * np.where(np.arange(len(rows.time)) < fall.first, 1, fall.share))


def stalled(rows: Outline, fall: Fall | None, usual_rate: float) -> list[str]:
    """A silence that has ended is no stall, and nor is a fall that has lasted."""
    if fall and fall.share < FALL_SHARE and fall.seconds < LASTING_SECONDS:
        since = f"the last {len(rows.time) - fall.first:,} impressions have {fall.share:.0%} of the usual click rate"
        return [f"the click stream has mostly stalled: {since}. {_IF_REAL}"]
    new = take(allowing_for(fall, rows), rows.new)
    for silence in silences(new.label, new.weight, usual_rate)[-1:]:
        if silence.stop == len(new.label):
            due = new.weight[silence.start :].sum() * usual_rate
            since = f"the last {len(silence):,} impressions have no clicks, and {due:,.0f} were due"
            return [f"the click stream has stalled: {since}. {_IF_REAL}"]
    return []


def click_gaps(rows: Outline, usual_rate: float) -> list[Period]:
    """The periods in which clicks did not reach the service. Their impressions would teach that nobody clicks."""
    silent = silences(rows.label, rows.weight, usual_rate)
    if silent:
        logger.warning("%d impressions are not learnt from: they came while no clicks did.", sum(map(len, silent)))
    return [(float(rows.time[run.start]), float(rows.time[run.stop - 1])) for run in silent]


def lagging_tail(rows: Outline) -> list[Period]:
    """The end of the imported rows, if its clicks have not all come yet."""
    times, labels = rows.time[rows.imported], rows.label[rows.imported]
    if not len(times):
        return []
    step = -(-len(times) // lag.BINS)
    places = np.searchsorted(np.unique(np.append(times[step - 1 :: step], times[-1])), times)
    bins = lag.Bins(np.bincount(places).astype(float), np.bincount(places, labels))
    complete = int(bins.rows[: lag.complete_bins(bins)].sum())
    if complete == len(times):
        return []
    logger.warning("The newest %d imported rows are not learnt from: few have clicks yet.", len(times) - complete)
    return [(float(times[complete]), float(times[-1]))]


def usual_click_rate(rows: Outline) -> float:
    """Of the latest rows that have been learnt, or of all rows if none has."""
    chosen = np.arange(len(rows.time)) if rows.new.all() else np.flatnonzero(~rows.new)[-USUAL_ROWS:]
    return float(np.average(rows.label[chosen], weights=rows.weight[chosen] + 1e-12))
