"""The last step of a score, which the live counts pin down: the ad's measured rate, and the level of all traffic.

A network cannot be trusted with evidence, or with rates, that its training rows never had. A measured rate
can, unless it is noisy or the ad's audience is unusual. So the two are weighed as independent estimates:

    weight = network's variance / (network's variance + audience variance + sampling variance)
    logit  = network's logit + weight · (measured logit − network's logit for this ad and the mean viewer)
                             + (1 − weight) · level

The level is how far the last day's clicks exceed what their users and ads led one to expect. The counts of
single users and ads lag behind a change that all of them share.

A network whose training rows never had an ad's own counts says only what to expect of a new ad. Its logit is then the
mean of a prior, which the campaign's counts and then the ad's update by Bayes' rule.
"""

import math
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats
from clickprior.counts.cells import CLICKS, DAY, EXPECTED, IMPRESSIONS, LIFETIME
from clickprior.features.spread import Spread, evidence
from clickprior.jit import kernel, step

WEIGHT, SHIFT, TASTE, OWN_RATE, CORRECTION = range(5)
"""The offsets in one pair's correction: float32 [CORRECTION]. The shift is every term that needs no network.

The last two are the live posterior's, which join the network's logit before it is calibrated.
"""
NETWORK_ERROR, SLOPE_ERROR = 0.2, 0.3
"""In logits: how far off the network is for a usual ad, and how much further for each logit that an ad stands out."""
PRIOR_CLICKS, LIFETIME_CLICKS = 2, 10
"""The prior weighs as at most this many clicks in the lifetime rate, and that as this many in the last day's."""
LEVEL_SHARE, LEVEL_CLICKS, MOST_LEVEL = 0.5, 200, 0.15
"""Half of such an excess is a passing mix of ads. It is shrunk by this many clicks, and capped at this many logits."""


class Correction(NamedTuple):
    """What training measured for it. The defaults give an ad's rate no weight."""

    usual_level: float  # on the rows that set the scores' mean
    prior_rate: float = 0.5
    prior_impressions: float = 1.0
    audience_variance: float = 1e9  # among ads, of their audiences' mean logit
    onset_impressions: float = 0.0  # only evidence beyond this takes weight from the network
    # A rate is a mean over viewers who differ. This line leads from its logit to the mean viewer's.
    slope: float = 1.0
    intercept: float = 0.0


def levels(totals: Floats) -> Floats:
    """From readings of all traffic [viewers, READING], in logits."""
    impressions, clicks, expected = (totals[:, offset + DAY] for offset in (IMPRESSIONS, CLICKS, EXPECTED))
    variance = expected * (1 - expected / (impressions + 1e-9))
    found: Floats = LEVEL_SHARE * (clicks - expected) / (variance + LEVEL_CLICKS)
    return found


def levellings(correction: Correction | None, ads: Floats, weights: Floats) -> Array:
    """[pairs]: the factors on the odds of an ad's crosses that take this share of the ad's own level out of them.

    Where the measured rate takes over, an ad's other shared counts fade out. Its crosses stay, since they alone
    say how its viewers differ.
    """
    found = np.ones(len(ads))
    if correction:
        _level(correction.prior_rate, ads, weights, found)
    return found


@kernel
def _level(prior: float, ads: Floats, weights: Floats, out: Array) -> None:
    for pair in range(len(ads)):
        if weights[pair] > 0:
            clicks, others = np.float64(ads[pair, CLICKS]), np.float64(ads[pair, IMPRESSIONS] - ads[pair, CLICKS])
            out[pair] = ((1 + others * prior / PRIOR_CLICKS / (1 - prior)) / (1 + clicks / PRIOR_CLICKS)) ** weights[
                pair
            ]


def corrections(correction: Correction | None, ads: Floats, totals: Floats, owners: Array) -> Floats:
    """[pairs, CORRECTION], from the ads' own readings [pairs, READING] and each viewer's reading of all traffic."""
    found = np.zeros((len(ads), CORRECTION), np.float32)
    if correction:
        _correct(correction, ads, levels(totals), totals[:, IMPRESSIONS] > 0, owners, found)
    return found


@kernel
def _correct(correction: Correction, ads: Floats, level: Floats, has_level: Array, owners: Array, out: Floats) -> None:
    prior = correction.prior_rate
    strength = min(correction.prior_impressions, PRIOR_CLICKS / (prior * (1 - prior)))
    prior_logit = math.log(prior / (1 - prior))
    for pair in range(len(ads)):
        reading, viewer = ads[pair], owners[pair]
        weight, shift = 0.0, 0.0
        impressions = np.float64(reading[IMPRESSIONS + LIFETIME])
        if impressions > correction.onset_impressions:
            lifetime = (reading[CLICKS + LIFETIME] + prior * strength) / (impressions + strength)
            held = LIFETIME_CLICKS / (lifetime * (1 - lifetime))
            rate = (reading[CLICKS + DAY] + lifetime * held) / (reading[IMPRESSIONS + DAY] + held)
            logit = math.log(rate / (1 - rate))
            network_variance = NETWORK_ERROR**2 + (SLOPE_ERROR * (logit - prior_logit)) ** 2
            sampling_variance = 1 / (impressions * prior * (1 - prior))
            weight = network_variance / (network_variance + correction.audience_variance + sampling_variance)
            weight *= 1 - correction.onset_impressions / impressions
            shift = weight * (correction.slope * logit + correction.intercept)
        if has_level[viewer]:
            shift += (1 - weight) * min(max(level[viewer] - correction.usual_level, -MOST_LEVEL), MOST_LEVEL)
        out[pair, WEIGHT], out[pair, SHIFT] = weight, shift


def posterior_corrections(
    correction: Correction, spread: Spread, ads: Floats, campaigns: Floats, totals: Floats, owners: Array
) -> Floats:
    """As `corrections`, for a network that reads no count of an ad or of its campaign."""
    found = np.zeros((len(ads), CORRECTION), np.float32)
    excesses = (levels(totals) - correction.usual_level).clip(-MOST_LEVEL, MOST_LEVEL) * (totals[:, IMPRESSIONS] > 0)
    _update(correction, spread, ads, campaigns, excesses[owners], found)
    return found


@kernel
def _update(correction: Correction, spread: Spread, ads: Floats, campaigns: Floats, level: Floats, out: Floats) -> None:
    """The posterior is exact for an ad that the network finds usual. Of another's lead, a share is left."""
    usual = correction.prior_rate
    for pair in range(len(ads)):
        rate, variance, left, left_of_level = usual, spread.own_variance + spread.campaign_variance, 1.0, 1.0
        if campaigns[pair, IMPRESSIONS] > 0:
            rate, left_of_level = _posterior(usual, spread.campaign_variance, campaigns[pair])
            variance, left = spread.own_variance, spread.within_share + left_of_level * (1 - spread.within_share)
        rate, left_by_ad = _posterior(rate, variance, ads[pair])
        weight = 1 - left * left_by_ad
        moved = math.log(rate / (1 - rate)) - (1 - weight) * math.log(usual / (1 - usual))
        out[pair, WEIGHT] = weight
        out[pair, SHIFT] = correction.slope * moved + weight * correction.intercept
        out[pair, SHIFT] += left_of_level * left_by_ad * level[pair]


@step
def _posterior(rate: float, variance: float, reading: Floats) -> tuple[float, float]:
    """From a Beta prior with this mean, and this variance of its logit: the new mean, and the prior's share in it."""
    if reading[IMPRESSIONS] <= 0:
        return rate, 1.0
    shown, clicks = evidence(reading)
    strength = 1 / (variance * rate * (1 - rate))
    return (clicks + rate * strength) / (shown + strength), strength / (shown + strength)
