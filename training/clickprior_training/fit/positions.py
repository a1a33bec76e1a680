"""What each slot adds to the logit of the score for the log's average slot."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from clickprior.arrays import Array
from clickprior_training.fit.calibration import log_losses
from clickprior_training.logs.rows import NO_POSITION, POSITIONS

PRIOR_SCALE = 0.5
"""How far, in logits, a slot's term may be from the one that gradient steps found. It matters to rare slots only."""


class Placed(NamedTuple):
    """Rows, with their calibrated logits for the average slot."""

    logit: Array
    position: Array
    label: Array
    weight: Array


def fit_slot_terms(recent: Placed, newest: Placed, stepped_terms: Array) -> list[float]:
    """A term for each slot up to the last that was seen. One that was not seen takes after its neighbours.

    The gaps between slots take many clicks to measure, so they come from the `recent` rows. Their level is that at
    which the `newest` rows, on which the scores were calibrated, have the same mean with positions as without.
    """
    seen = np.unique(recent.position[(recent.position != NO_POSITION) & (recent.weight > 0)])
    if not len(seen):
        return []
    fitted = _most_probable_terms(recent, stepped_terms)
    terms = np.interp(np.arange(NO_POSITION), seen, fitted[seen])
    level = _level(newest if (newest.position != NO_POSITION).any() else recent, terms)
    return [float(term + level) for term in terms[: seen[-1] + 1]]


def _most_probable_terms(rows: Placed, prior_terms: Array) -> Array:
    """Logistic regression on the slot, with a free intercept that is not returned."""
    click_weights = rows.weight[rows.label > 0]
    weight = rows.weight / (click_weights.mean() if click_weights.any() else 1.0)
    start = rows.logit.astype(np.float64) + prior_terms[rows.position]

    def loss(point: Array) -> tuple[float, Array]:
        changes, intercept = point[:-1], point[-1]
        logit = start + changes[rows.position] + intercept
        errors = weight * (special.expit(logit) - rows.label)
        value = weight @ log_losses(logit, rows.label) + changes @ changes / PRIOR_SCALE**2 / 2
        slopes = np.bincount(rows.position, errors, POSITIONS) + changes / PRIOR_SCALE**2
        return value, np.append(slopes, errors.sum())

    best = optimize.minimize(loss, np.zeros(POSITIONS + 1), jac=True, method="L-BFGS-B").x
    terms: Array = prior_terms + best[:-1]
    return terms


def _level(rows: Placed, terms: Array) -> float:
    known = rows.position != NO_POSITION
    logit, weight = rows.logit[known].astype(np.float64), rows.weight[known] + 1e-12
    placed_logit = logit + terms[rows.position[known]]
    clicks = weight @ special.expit(logit)
    return float(optimize.brentq(lambda level: weight @ special.expit(placed_logit + level) - clicks, -50, 50))
