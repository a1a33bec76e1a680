"""How far an ad's true rate may lie from what a model says of it, and how its counts narrow that."""

from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats
from clickprior.counts.cells import CLICKS, DAY, IMPRESSIONS, LIFETIME
from clickprior.jit import kernel, step

MOST_OLDER_CLICKS = 100
"""Rates drift, so all that came before the last day weighs as at most this many clicks."""


class Spread(NamedTuple):
    """Variances of the logit, among ads that a model had not seen. The defaults serve a model that measured none."""

    own_variance: float = 0.16
    campaign_variance: float = 0.0  # more, which the ads of a campaign share while the model does not know it
    campaign_column: int = 0  # which of the ad's tokens is the campaign. 0, the id's, says that none is
    within_share: float = 1.0  # of the variance of the network's logits, the share that lies within campaigns


@step
def evidence(reading: Floats) -> tuple[float, float]:
    """The impressions and the clicks that bear on the present rate."""
    shown, clicks = np.float64(reading[IMPRESSIONS + DAY]), np.float64(reading[CLICKS + DAY])
    older_clicks = max(reading[CLICKS + LIFETIME] - clicks, 0.0)
    share = MOST_OLDER_CLICKS / (MOST_OLDER_CLICKS + older_clicks)
    return shown + share * max(reading[IMPRESSIONS + LIFETIME] - shown, 0.0), clicks + share * older_clicks


def variances(spread: Spread, scores: Floats, ads: Floats, campaigns: Floats, is_new_campaign: Array) -> Array:
    """Of each true rate's logit, from the readings [pairs, READING] of the ads and of their campaigns."""
    found = np.empty(len(scores))
    _variances(spread, scores, ads, campaigns, is_new_campaign, found)
    return found


@kernel
def _variances(spread: Spread, scores: Floats, ads: Floats, campaigns: Floats, is_new: Array, out: Array) -> None:
    for pair in range(len(out)):
        rate, variance = min(max(np.float64(scores[pair]), 1e-9), 1 - 1e-9), spread.own_variance
        if is_new[pair] and spread.campaign_variance > 0:
            variance += _narrowed(spread.campaign_variance, rate, campaigns[pair])
        out[pair] = _narrowed(variance, rate, ads[pair])


@step
def _narrowed(variance: float, rate: float, reading: Floats) -> float:
    """The logit of a Beta(a, b) has the variance 1/a + 1/b, nearly."""
    shown, clicks = evidence(reading)
    return 1 / (1 / (variance * (1 - rate)) + clicks) + 1 / (1 / (variance * rate) + max(shown - clicks, 0.0))
