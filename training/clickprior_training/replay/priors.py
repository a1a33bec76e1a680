"""The Beta prior of a count key, by maximum likelihood of the beta-binomial."""

import numpy as np
from scipy import optimize, special

from clickprior.arrays import Array
from clickprior.counts.keys import Key
from clickprior.features.counts import Prior
from clickprior.features.posterior import INTERVALS


def fit_beta(impressions: Array, clicks: Array) -> tuple[float, float]:
    """α and β for entities with these totals.

    Half a click and half a non-click, and a weak pull on the strength α + β, keep the answer proper where
    the data do not settle it: no clicks, one entity, or no more spread than chance gives.
    """
    pairs, repeats = np.unique(impressions + 1j * np.minimum(clicks, impressions), return_counts=True)
    shown, clicked = pairs.real, pairs.imag
    rate = (repeats @ clicked + 0.5) / (repeats @ shown + 1)
    usual = np.log(4 / (rate * (1 - rate)))

    def shapes(point: Array) -> tuple[float, float]:
        return float(np.exp(point[1]) * special.expit(point[0])), float(np.exp(point[1]) * special.expit(-point[0]))

    def loss(point: Array) -> float:
        alpha, beta = shapes(point)
        likelihood = repeats @ (special.betaln(alpha + clicked, beta + shown - clicked) - special.betaln(alpha, beta))
        return float(-likelihood - np.log(alpha * beta / (alpha + beta) ** 2) / 2 + (point[1] - usual) ** 2 / 8)

    start = np.array([special.logit(rate), usual])
    return shapes(optimize.minimize(loss, start, method="Nelder-Mead", bounds=[(-25, 25), (-1, 25)]).x)


def fit_prior(key: Key, impressions: Array, clicks: Array, least_strength: float = 0.0) -> Prior:
    alpha, beta = fit_beta(impressions, clicks)
    scale = max(1.0, least_strength / (alpha + beta))
    alpha, beta = alpha * scale, beta * scale
    edges = special.betaincinv(alpha, beta, np.arange(1, INTERVALS) / INTERVALS).clip(1e-12, 1 - 1e-12)
    return Prior(key=key, alpha=alpha, beta=beta, edges=edges.tolist(), most_impressions=impressions.max(initial=1.0))
