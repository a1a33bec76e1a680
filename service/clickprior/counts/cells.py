"""The cell: everything that is counted for one value of one key, and its arithmetic.

Cells merge in any order to the same result. An event is a cell too, with one impression or one click in
it. A click is dated by its impression, so clicks never outnumber impressions at any half-life.
"""

import math
from typing import Any

import numpy as np

from clickprior.jit import step

HALF_LIVES_SECONDS = (math.inf, 86_400.0, 3_600.0, 600.0)
HORIZONS = len(HALF_LIVES_SECONDS)
LIFETIME, DAY, HOUR = range(3)
IDLE_SECONDS = 180 * 86_400.0
"""A user or a cross with no impression for this long starts again from nothing."""
SETTLE_SECONDS = 300.0
"""Expected clicks come from whole periods of this length, so the order of events within one is immaterial."""

EXPIRES = np.uint64(1)
"""The bit of a cell's `kind` that says whether it expires when idle."""

CELL = np.dtype(
    [
        ("name", "<u8"),
        ("kind", "<u8"),  # which key it belongs to
        ("first", "<f8"),
        ("last", "<f8"),
        ("impressions", "<f8", HORIZONS),  # decayed to `last`
        ("clicks", "<f8", HORIZONS),
        ("expected", "<f8", HORIZONS),
        ("unsettled_impressions", "<f8"),  # in the period that `last` falls in
        ("unsettled_clicks", "<f8"),
        # Kept out of the shared keys by `influence`: out of this cell if it is shared, or else on its account.
        ("withheld_impressions", "<f8"),
        ("withheld_clicks", "<f8"),
    ]
)

# A reading is a cell as seen at one moment: float32 [READING]. These are its offsets.
IMPRESSIONS, CLICKS, EXPECTED = 0, HORIZONS, 2 * HORIZONS
SINCE_FIRST, SINCE_LAST, READING = 3 * HORIZONS, 3 * HORIZONS + 1, 3 * HORIZONS + 2
UNKNOWN = -1.0
"""The impressions of a reading that the store did not supply."""

_DECAY = np.array([math.log(2) / seconds for seconds in HALF_LIVES_SECONDS])


def lifetime_totals(cell: Any, shared: bool) -> tuple[float, float]:
    """Every impression and click that was counted, withheld or not."""
    impressions = cell["impressions"][LIFETIME] + shared * cell["withheld_impressions"]
    clicks = cell["clicks"][LIFETIME] + shared * cell["withheld_clicks"]
    return round(float(impressions), 5), round(float(clicks), 5)


@step
def decay(seconds: float, horizon: int) -> float:
    exponent = seconds * _DECAY[horizon]
    if exponent <= 0:
        return 1.0
    return math.exp(-exponent) if exponent < 40 else 0.0


@step
def expired(cell: Any, now: float) -> bool:
    return bool(cell.kind & EXPIRES) and now - cell.last > IDLE_SECONDS


@step
def fill(cell: Any, time: float, impressions: float, clicks: float, expected: float) -> None:
    """Make `cell` hold one event."""
    cell.first = cell.last = time
    cell.unsettled_impressions, cell.unsettled_clicks = impressions, clicks
    cell.withheld_impressions = cell.withheld_clicks = 0.0
    for horizon in range(HORIZONS):
        cell.impressions[horizon] = impressions
        cell.clicks[horizon] = clicks
        cell.expected[horizon] = expected


@step
def merge(cell: Any, other: Any) -> None:
    """Add `other` to `cell`."""
    if expired(other, cell.first):
        return
    alive = 0.0 if expired(cell, other.first) else 1.0
    last = max(cell.last, other.last)
    for horizon in range(HORIZONS):
        mine, theirs = alive * decay(last - cell.last, horizon), decay(last - other.last, horizon)
        cell.impressions[horizon] = mine * cell.impressions[horizon] + theirs * other.impressions[horizon]
        cell.clicks[horizon] = mine * cell.clicks[horizon] + theirs * other.clicks[horizon]
        cell.expected[horizon] = mine * cell.expected[horizon] + theirs * other.expected[horizon]
    mine, theirs = same_period(cell.last, last), same_period(other.last, last)
    cell.unsettled_impressions = mine * cell.unsettled_impressions + theirs * other.unsettled_impressions
    cell.unsettled_clicks = mine * cell.unsettled_clicks + theirs * other.unsettled_clicks
    cell.withheld_impressions = alive * cell.withheld_impressions + other.withheld_impressions
    cell.withheld_clicks = alive * cell.withheld_clicks + other.withheld_clicks
    cell.first = min(cell.first, other.first) if alive else other.first
    cell.last = last


@step
def same_period(earlier: float, later: float) -> float:
    return 1.0 if math.floor(earlier / SETTLE_SECONDS) >= math.floor(later / SETTLE_SECONDS) else 0.0


@step
def settled_rate(cell: Any, now: float, prior_rate: float, prior_impressions: float) -> float:
    """The smoothed lifetime rate as it stood when the period of `now` began."""
    if expired(cell, now):
        return prior_rate
    unsettled = same_period(cell.last, now)
    impressions = max(cell.impressions[0] - unsettled * cell.unsettled_impressions, 0.0)
    clicks = min(max(cell.clicks[0] - unsettled * cell.unsettled_clicks, 0.0), impressions)
    return float((clicks + prior_rate * prior_impressions) / (impressions + prior_impressions))


@step
def read(cell: Any, now: float, reading: Any) -> None:
    """Write the cell into a reading that starts as zeros, as seen at the start of the second that `now` is in."""
    now = math.floor(now)
    if expired(cell, now):
        return
    for horizon in range(HORIZONS):
        left = decay(now - cell.last, horizon)
        impressions = max(cell.impressions[horizon], 0.0)
        reading[IMPRESSIONS + horizon] = left * impressions
        reading[CLICKS + horizon] = left * min(max(cell.clicks[horizon], 0.0), impressions)
        reading[EXPECTED + horizon] = left * min(max(cell.expected[horizon], 0.0), impressions)
    reading[SINCE_FIRST] = now - cell.first
    reading[SINCE_LAST] = now - cell.last
