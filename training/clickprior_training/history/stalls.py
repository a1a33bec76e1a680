"""Periods in which impressions reached the service and their clicks did not."""

import logging

import numpy as np

from clickprior.arrays import Array
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.replay.replay import CHUNK_ROWS

logger = logging.getLogger("clickprior")
STALL_CLICKS = 15
"""A stream that should have had this many clicks, and had none, has stalled."""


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
            return [f"the click stream has stalled: {quiet} have no clicks; {expected:,.0f} were due."]
        weights[silence.start : silence.stop] = 0
    clicks, expected = weights @ labels, float(weights.sum() * usual_rate)
    if expected > 2 * STALL_CLICKS and clicks < expected / 4:
        return [
            f"the click stream has mostly stalled. There are {clicks:,.0f} new clicks, "
            f"where about {expected:,.0f} were due."
        ]
    return []


def weighted_labels(log: SortedLog, start: int, stop: int) -> tuple[Array, Array]:
    """With their weights."""
    labels, weights = np.hstack(
        [np.empty((2, 0)), *([rows.label, rows.weight] for rows in log.chunks(start, stop, CHUNK_ROWS))]
    )
    return labels, weights


def click_gaps(log: SortedLog, first: int, usual_rate: float) -> list[tuple[float, float]]:
    """The periods in which clicks did not reach the service. Their impressions would teach that nobody clicks."""
    silent = silences(*weighted_labels(log, first, log.size), usual_rate)
    gaps = [(log.time_of(first + rows.start), log.time_of(first + rows.stop - 1)) for rows in silent]
    if gaps:
        logger.warning("%d impressions are not learnt from: they came while no clicks did.", sum(map(len, silent)))
    return gaps


def usual_click_rate(log: SortedLog, first_new: int) -> float:
    """Of the latest rows before `first_new`, or of all rows if there are none."""
    labels, weights = weighted_labels(log, max(0, first_new - 200_000), first_new or log.size)
    return float(np.average(labels, weights=weights))
