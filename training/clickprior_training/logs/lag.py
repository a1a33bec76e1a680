"""The tail of an export whose clicks have not all come yet. Learnt from, it would teach that nobody clicks any more."""

import logging
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from clickprior.arrays import Array
from clickprior_training.logs.sorted_log import RUN_ROWS, SortedLog
from clickprior_training.logs.times import moment

logger = logging.getLogger("clickprior")
BINS = 1000
LONGEST_TAIL = 0.6
"""As a share of the log."""
LOOK_BACK = 4
"""A tail is compared with the rows just before it, this many times as many."""
COLLAPSE = 0.25
"""Traffic moves a click rate up and down. Only a fall to under this share of it is taken for a lag."""
LEAST_EVIDENCE = 12.0
"""The log of a likelihood ratio: about that of no clicks where thirteen were due."""
FADES = (0.0, 0.25, 0.5, 0.75, 1.0)
"""The shares of a tail over which its clicks may fade out. With 0 they stop at once."""
STRAY_SHARE = 0.02
"""Of the usual rate: the clicks that a tail may have after that."""


class Bins(NamedTuple):
    """Consecutive rows. Those with one time share a bin, since their order says nothing."""

    rows: Array
    clicks: Array


def complete_rows(log: SortedLog) -> int:
    """A log without times is one bin, and is left whole: its end cannot be told from that of a log sorted by label."""
    bins = _bins(log)
    return int(bins.rows[: complete_bins(bins)].sum())


def drop_lagging_tail(log: SortedLog) -> None:
    kept = complete_rows(log)
    if kept < log.size:
        logger.warning(
            "The newest %s rows, from %s on, have few or no clicks yet, as in a lagging export. "
            "They are not learnt from, validated on or calibrated on.",
            f"{log.size - kept:,}",
            moment(log.time_of(kept)),
        )
        log.truncate(kept)


def _bins(log: SortedLog) -> Bins:
    step = -(-log.size // BINS)
    ends = [rows.time[step - 1 :: step].copy() for rows in log.chunks(0, log.size, step * max(1, RUN_ROWS // step))]
    last_times = np.unique(np.concatenate([*ends, [log.last_time]]))
    bins = Bins(np.zeros(len(last_times)), np.zeros(len(last_times)))
    for rows in log.chunks(0, log.size, RUN_ROWS):
        places = np.searchsorted(last_times, rows.time)
        bins.rows[:] += np.bincount(places, minlength=len(last_times))
        bins.clicks[:] += np.bincount(places, rows.label, len(last_times))
    return bins


def complete_bins(bins: Bins) -> int:
    """How many bins come before the lagging tail: all of them, if there is none."""
    size = len(bins.rows)
    lengths = range(1, int(LONGEST_TAIL * size) + 1)
    evidence = {length: _evidence_of_collapse(bins, length) for length in lengths}
    if max(evidence.values(), default=0.0) < LEAST_EVIDENCE:
        return size
    collapsed = max(evidence, key=evidence.__getitem__)
    reach = (1 + LOOK_BACK) * collapsed
    latest = Bins(bins.rows[-reach:], bins.clicks[-reach:])
    lengths = lengths[: len(latest.rows) - 1]
    return size - max(lengths, key=lambda length: max(_log_likelihood(latest, length, fade) for fade in FADES))


def _evidence_of_collapse(bins: Bins, length: int) -> float:
    """That the last bins have a rate of their own, or 0 if it is not far below that of the bins before."""
    tail, before = slice(-length, None), slice(-(1 + LOOK_BACK) * length, -length)
    rows = np.array([bins.rows[before].sum(), bins.rows[tail].sum()])
    clicks = np.array([bins.clicks[before].sum(), bins.clicks[tail].sum()])
    rates = clicks / rows
    if rates[1] >= COLLAPSE * rates[0]:
        return 0.0
    return float(xlogy(clicks, rates / (clicks.sum() / rows.sum())).sum())


def _log_likelihood(bins: Bins, length: int, fade: float) -> float:
    """Of a steady rate that falls in a straight line over the first `fade` of the last bins, and then stays down."""
    into_tail = np.arange(len(bins.rows)) - (len(bins.rows) - length) + 0.5
    arrived = (1 - into_tail / max(fade * length, 1e-9)).clip(STRAY_SHARE, 1)
    exposure = bins.rows * arrived
    return float(bins.clicks @ np.log(exposure / exposure.sum()))
