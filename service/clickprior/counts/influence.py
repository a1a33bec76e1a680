"""A bound on what one user adds to the shared keys.

A shared cell holds each user's impressions and clicks on an ad times a share, which is 1 for all but a few.
The shares depend on all that the user has done with the ad so far. So an event that lowers them also takes back
some of what earlier ones added, and a flood ends up weighing less than one honest click.
"""

import math
from typing import Any, NamedTuple

from clickprior.counts.cells import HORIZONS, decay, same_period
from clickprior.jit import step

MOST_IMPRESSIONS = 5
"""One user's impressions of one ad count as this many at most."""
USER_CLICKS, USER_RATIO = 3, 5
"""A user's clicks over all ads are doubted beyond this many, plus so many times the expected ones."""


class Shares(NamedTuple):
    impressions: float
    clicks: float


@step
def wanted_shares(pair: Any, user: Any, event: Any) -> Shares:
    """Once the event is in the user's cell for this ad, and in their own. A weighted row is one occasion."""
    unit = max(1.0, event.impressions[0], event.clicks[0])
    impressions = _at_most(MOST_IMPRESSIONS * unit, pair.impressions[0] + event.impressions[0])
    expected = pair.expected[0] + event.expected[0]
    on_ad = _at_most(unit + expected + 2 * math.sqrt(expected), pair.clicks[0] + event.clicks[0])
    overall = _at_most(USER_CLICKS * unit + USER_RATIO * user.expected[0], user.clicks[0] + event.clicks[0])
    return Shares(impressions, impressions * min(on_ad, overall) ** 2)


@step
def present_shares(pair: Any) -> Shares:
    impressions = 1 - pair.withheld_impressions / pair.impressions[0] if pair.withheld_impressions else 1.0
    clicks = 1 - pair.withheld_clicks / pair.clicks[0] if pair.withheld_clicks else 1.0
    return Shares(impressions, clicks)


@step
def _at_most(limit: float, amount: float) -> float:
    return limit / amount if amount > limit else 1.0


@step
def weigh(cell: Any, pair: Any, present: Shares, wanted: Shares, rate: float) -> None:
    """Turn an event's shared cell into the change in what its user adds. `rate` gives its expected clicks."""
    time, impressions, clicks = cell.last, cell.impressions[0], cell.clicks[0]
    cell.last = max(time, pair.last)
    for horizon in range(HORIZONS):
        new, old = decay(cell.last - time, horizon), decay(cell.last - pair.last, horizon)
        more_impressions = (wanted.impressions - present.impressions) * old * pair.impressions[horizon]
        more_clicks = (wanted.clicks - present.clicks) * old * pair.clicks[horizon]
        cell.impressions[horizon] = wanted.impressions * new * impressions + more_impressions
        cell.clicks[horizon] = wanted.clicks * new * clicks + more_clicks
        cell.expected[horizon] = rate * cell.impressions[horizon]
    cell.withheld_impressions = impressions - cell.impressions[0]
    cell.withheld_clicks = clicks - cell.clicks[0]
    unsettled = same_period(time, cell.last)
    cell.unsettled_impressions, cell.unsettled_clicks = unsettled * cell.impressions[0], unsettled * cell.clicks[0]
