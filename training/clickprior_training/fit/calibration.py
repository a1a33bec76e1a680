"""Platt scaling: `sigmoid(slope · logit + shift)`, with a positive slope, so that scores keep their order."""

import numpy as np
from scipy import optimize, special

from clickprior.arrays import Array

SLOPE_PRIOR_SCALE, SHIFT_PRIOR_SCALE = 0.1, 0.15
"""How far from 1 and from 0 a trained model's slope and shift usually are. The shift's prior has heavy tails."""


def log_losses(logits: Array, labels: Array) -> Array:
    losses: Array = np.logaddexp(0, logits) - labels * logits
    return losses


def fit_platt(
    logits: Array,
    labels: Array,
    weights: Array,
    slope: float | None = None,
    shift_prior_scale: float = SHIFT_PRIOR_SCALE,
) -> tuple[float, float]:
    """The slope and the shift, or the shift alone for a given slope. Few clicks leave the logits nearly as they are."""
    logits = logits.astype(np.float64)
    centre = float(logits.mean())
    weights = weights / max(weights[labels > 0].mean() if labels.any() else weights.mean(), 1e-12)
    spread = logits - centre

    def loss(point: Array) -> tuple[float, Array]:
        scaled = point[0] * spread + centre + point[1]
        errors = weights * (special.expit(scaled) - labels)
        tilt, shift = (point[0] - 1) / SLOPE_PRIOR_SCALE, point[1] / shift_prior_scale
        value = weights @ log_losses(scaled, labels) + tilt**2 / 2 + 2 * np.log1p(shift**2)
        pull = [tilt / SLOPE_PRIOR_SCALE, 4 * shift / (1 + shift**2) / shift_prior_scale]
        return value, np.array([errors @ spread, errors.sum()]) + pull

    slopes = (0.05, 20.0) if slope is None else (slope, slope)
    best = optimize.minimize(loss, [slope or 1.0, 0.0], jac=True, method="L-BFGS-B", bounds=[slopes, (-20, 20)]).x
    return float(best[0]), float(centre * (1 - best[0]) + best[1])
