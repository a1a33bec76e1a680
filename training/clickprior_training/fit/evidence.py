"""What validation rows say of terms that a trained network might lack."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.utils.extmath import randomized_svd

from clickprior.arrays import Array
from clickprior_training.fit.calibration import log_losses
from clickprior_training.fit.learner import Learner
from clickprior_training.parallel import ranks, threads
from clickprior_training.replay.replay import Window

LEAST_NATS = 8.0
"""Beyond what as many useless terms would gain by chance."""
CROSS_RANK = 6
NEWTON_STEPS = 5


class Gain(NamedTuple):
    slope: float  # of the network's logit
    coefficients: Array  # of the terms
    nats: float
    share: float  # of the log loss

    def exceeds(self, share: float) -> bool:
        return self.nats > LEAST_NATS and self.share > share


def gain_from(terms: Array, logits: Array, window: Window) -> Gain:
    """Of a logistic regression on the logits and the terms [rows, terms], over one on the logits alone."""
    own = np.column_stack([np.ones(len(logits)), logits, terms]), window.rows.label, window.rows.weight + 1e-12
    columns, label, weight = (np.concatenate(parts) for parts in zip(*ranks.gather(own), strict=True))
    weight = weight / weight[label == label.max()].mean()
    _, alone = _regression(columns[:, :2], label, weight)
    coefficients, together = _regression(columns, label, weight)
    nats = alone - together - terms.shape[1] / 2
    return Gain(float(coefficients[1]), coefficients[2:], nats, nats / alone)


def _regression(columns: Array, label: Array, weight: Array) -> tuple[Array, float]:
    """The coefficients and their loss. They start at the logits as they are, and a unit prior holds them near."""
    usual = np.eye(columns.shape[1])[1]
    coefficients = usual.copy()
    for _ in range(NEWTON_STEPS):
        probability = expit(columns @ coefficients)
        gradient = (weight * (label - probability)) @ columns - (coefficients - usual)
        curvature = (columns.T * (weight * probability * (1 - probability))) @ columns + np.eye(len(usual))
        coefficients += np.linalg.solve(curvature, gradient).clip(-1, 1)
    return coefficients, float(weight @ log_losses(columns @ coefficients, label))


def gain_from_crosses(learner: Learner, learnt: Window, validation: Window) -> Gain:
    """From the strongest viewer × ad patterns in the errors on learnt rows: of the ids alone, and of all categories."""
    slope, shift = learner.network.calibration.tolist()
    rows = learnt.rows
    errors = rows.weight * (rows.label - expit(slope * learner.logits(learnt) + shift))
    viewers = np.concatenate([rows.viewer.tokens, validation.rows.viewer.tokens])
    ads = np.concatenate([np.hstack([own.ad.tokens, own.pair.tokens]) for own in (rows, validation.rows)])

    def patterns(fields: slice) -> Array:
        return _patterns(_one_hot(viewers[:, fields]), _one_hot(ads[:, fields]), errors)

    terms = list(threads.mapped(patterns, np.s_[:1, :]))
    return gain_from(np.column_stack(terms), slope * learner.logits(validation) + shift, validation)


def _one_hot(tokens: Array) -> sparse.csr_array:
    places = np.unique(tokens.ravel(), return_inverse=True)[1]
    return sparse.csr_array((np.ones(tokens.size, np.float32), places, np.arange(len(tokens) + 1) * tokens.shape[1]))


def _patterns(viewers: sparse.csr_array, ads: sparse.csr_array, errors: Array) -> Array:
    """For the rows that follow those with errors: what the leading singular vectors predict, at a unit spread."""
    size = len(errors)
    noise = errors**2

    def whitened(values: sparse.csr_array) -> sparse.csr_array:
        return values @ sparse.diags_array((noise @ values[:size] + 10 * noise.mean() + 1e-12) ** -0.5)

    left, right = whitened(viewers), whitened(ads)
    crossed = (left[:size] * errors[:, None]).T @ right[:size]
    of_viewers, strengths, of_ads = randomized_svd(crossed.tocsr(), CROSS_RANK, n_iter=10, random_state=0)
    predicted: Array = ((left[size:] @ of_viewers) * (right[size:] @ of_ads.T)) @ strengths
    return predicted / math.sqrt(np.square(predicted).sum() / max(len(predicted), 1) + 1e-30)
