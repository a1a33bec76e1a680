"""The Beta posterior of a click rate, as masses over intervals and as quantiles.

Both use Paulson's approximation: for X ~ Beta(a, b), the cube root of `bX / (a(1 - X))` is nearly normal.
"""

import math

import numpy as np

from clickprior.arrays import Array
from clickprior.jit import step

INTERVALS = 8


def interval_edges(rates: list[float]) -> list[float]:
    """Click rates as `write_masses` takes them: the cube roots of their odds, with one more as padding."""
    return [*np.cbrt([rate / (1 - rate) for rate in rates]), 1.0]


@step
def write_masses(a: float, b: float, edges: Array, masses: Array) -> None:
    """The mass below, between and above the `interval_edges`."""
    # The approximation is poor for a shape below 1, so that shape is raised by one and the exact
    # difference added: I(x; a, b) = I(x; a + 1, b) + x^a (1 - x)^b / (a B(a, b)), and likewise for b.
    big_a, big_b = a + 1 if a < 1 else a, b + 1 if b < 1 else b
    spread_a, spread_b = 1 / (9 * big_a), 1 / (9 * big_b)
    scale = math.exp(math.log(big_b / big_a) / 3)
    for index in range(INTERVALS):  # of a fixed length and without branches, so that it is vectorised
        root = edges[index] * scale
        z = ((1 - spread_b) * root - (1 - spread_a)) / math.sqrt(root * root * spread_b + spread_a)
        masses[index] = _normal_share(z)
    below = 0.0
    for index in range(INTERVALS - 1):
        share: float = np.float64(masses[index])
        if a < 1:
            share += _boundary(a, b, edges[index] ** 3) / a
        if b < 1:
            share -= _boundary(big_a, b, edges[index] ** 3) / b
        share = min(max(share, below), 1.0)
        masses[index] = share - below
        below = share
    masses[INTERVALS - 1] = 1 - below


@step
def _normal_share(z: float) -> float:
    """The normal distribution function to 3e-4, without an exponential (Abramowitz and Stegun 26.2.18)."""
    x = abs(z)
    base = 1 + x * (0.196854 + x * (0.115194 + x * (0.000344 + x * 0.019527)))
    tail = 0.5 / (base * base * base * base)
    return 1 - tail if z > 0 else tail


@step
def _boundary(a: float, b: float, odds: float) -> float:
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(odds) - (a + b) * math.log1p(odds) - log_beta)


@step
def quantile_logit(a: float, b: float, z: float) -> float:
    """The logit of the quantile that lies `z` standard deviations from a normal's centre, for |z| < 2."""
    spread_a, spread_b = 1 / (9 * max(a, 1.0)), 1 / (9 * max(b, 1.0))
    mean_a, mean_b = 1 - spread_a, 1 - spread_b
    width = math.sqrt(mean_a**2 * spread_b + mean_b**2 * spread_a - z * z * spread_a * spread_b)
    return 3 * math.log((mean_a * mean_b + z * width) / (mean_b**2 - z * z * spread_b)) + math.log(a / b)
