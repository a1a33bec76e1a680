"""How far a difference between two versions can be trusted, from sums over buckets of users.

A figure is a ratio of sums, R = Σy / Σx. To first order, a bucket moves it by (y - R x) / Σx: its influence. The
buckets are independent, so the variance of a difference is the sum of the squared differences of their influences.
That holds whether the versions have the same users, as with a shadow, or not.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array


class Figure(NamedTuple):
    value: float
    influences: Array  # [buckets]


def ratio(numerators: Array, denominators: Array) -> Figure:
    value = float(numerators.sum() / denominators.sum())
    return Figure(value, (numerators - value * denominators) / denominators.sum())


def normalised_entropy(log_loss: Figure, click_rate: Figure) -> Figure:
    """The log loss over that of always predicting the click rate."""
    rate = click_rate.value
    entropy = -rate * math.log(rate) - (1 - rate) * math.log1p(-rate)
    value, slope = log_loss.value / entropy, math.log((1 - rate) / rate)
    return Figure(value, (log_loss.influences - value * slope * click_rate.influences) / entropy)


def effective_buckets(impressions: Array) -> float:
    """As many equal buckets would tell as much.

    >>> effective_buckets(np.array([5, 5, 0, 5]))
    3.0
    """
    return float(impressions.sum() ** 2 / max(np.square(impressions).sum(), 1))


class Gap(NamedTuple):
    estimate: float
    standard_error: float
    degrees_of_freedom: float

    @classmethod
    def between(cls, live: Figure, tried: Figure, buckets: float) -> Gap:
        variance = np.square(tried.influences - live.influences).sum() * buckets / (buckets - 1)
        return cls(tried.value - live.value, math.sqrt(variance), buckets - 1)

    def margin(self, confidence: float) -> float:
        """Half the interval's width. Student's quantile is from its Cornish-Fisher series."""
        z, freedom = NormalDist().inv_cdf((1 + confidence) / 2), self.degrees_of_freedom
        quantile = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
        return quantile * self.standard_error
