"""Periods in which impressions reached the service and their clicks did not."""

import logging

import numpy as np
from scipy.special import xlogy

from clickprior.arrays import Array
from clickprior_training.history.new_rows import Outline, Period
from clickprior_training.logs import lag

logger = logging.getLogger("clickprior")
STALL_CLICKS = 15
"""A stream that should have had this many clicks, and had none, has stalled."""
USUAL_ROWS = 200_000
FALL_SHARE, LASTING_SECONDS = 0.25, 12 * 3600
"""A click rate under this share of the usual one is taken for a fault, until clicks have kept coming for so long."""
_IF_REAL = (
    f"A real fall in the click rate is learnt once it has lasted {LASTING_SECONDS // 3600} hours, or with --force."
)


def silences(labels: Array, weights: Array, usual_rate: float) -> list[range]:
    """The runs of rows, oldest first, that have no click where they should have had many."""
    ends = np.concatenate([[-1], np.flatnonzero(labels), [len(labels)]])
    expected = np.append(0, np.cumsum(weights)) * usual_rate
    starts, stops = ends[:-1] + 1, ends[1:]
    long = expected[stops] - expected[starts] > STALL_CLICKS * (1 + 3 * usual_rate)
    return list(map(range, starts[long], stops[long]))


def stalled(labels: Array, weights: Array, usual_rate: float) -> list[str]:
    """`labels` are those of the new rows, oldest first. A silence that has ended is no stall."""
    weights = weights.copy()
    for silence in silences(labels, weights, usual_rate):
        if silence.stop == len(labels):
            quiet, expected = f"the last {len(silence):,} impressions", weights[silence.start :].sum() * usual_rate
            stall = f"the click stream has stalled: {quiet} have no clicks; {expected:,.0f} were due."
            return [f"{stall} {_IF_REAL}"]
        weights[silence.start : silence.stop] = 0
    clicks, expected = weights @ labels, float(weights.sum() * usual_rate)
    if expected > 2 * STALL_CLICKS and clicks < FALL_SHARE * expected:
        return [
            f"the click stream has mostly stalled. There are {clicks:,.0f} new clicks, where about {expected:,.0f} "
            f"were due. {_IF_REAL}"
        ]
    return []


def allowing_for_a_fall(rows: Outline, usual_rate: float, however_short: bool) -> Outline:
    """After a lasting fall in the click rate, rows weigh so much less that no more clicks are due than came."""
    new = np.flatnonzero(rows.new)
    clicks, due = (np.cumsum(each[new][::-1], dtype=float)[::-1] for each in (rows.label, rows.weight * usual_rate))
    shares = clicks / np.maximum(due, 1e-12)
    fallen = (shares < 2 * FALL_SHARE) & (clicks >= (1 if however_short else STALL_CLICKS))
    evidence = np.where(fallen, xlogy(clicks, shares) - clicks + due, 0)  # that the rate has been lower since that row
    if evidence.max(initial=0) < lag.LEAST_EVIDENCE:
        return rows
    first = int(evidence.argmax())
    click_times = rows.time[new[first:]][rows.label[new[first:]]]
    if click_times[-1] - click_times[0] < LASTING_SECONDS and not however_short:
        return rows
    weight = rows.weight.copy()
    weight[new[first:]] *= shares[first]
    return rows._replace(weight=weight)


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
