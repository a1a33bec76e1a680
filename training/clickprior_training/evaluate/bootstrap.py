"""How much of a difference between two models is chance: a paired bootstrap over users."""

import numpy as np

from clickprior.arrays import Array
from clickprior_training.evaluate.evaluation import Predictions

RESAMPLES = 200


def bootstrap(predictions: Predictions) -> Array:
    """AUC and log loss [RESAMPLES, 2] with users drawn again. The draws are the same for every variant."""
    users = predictions.clusters
    scores, ranks = np.unique(predictions.probability, return_inverse=True)
    random, losses, drawn = np.random.default_rng(0), predictions.losses, []
    for _ in range(RESAMPLES):
        weight = predictions.weight * random.poisson(1, users.max() + 1)[users]
        clicks, others = (
            np.bincount(ranks, weight * side, len(scores)) for side in (predictions.label, 1 - predictions.label)
        )
        with np.errstate(invalid="ignore"):
            auc = clicks @ (np.cumsum(others) - others / 2) / (clicks.sum() * others.sum())
            drawn.append((auc, weight @ losses / weight.sum()))
    return np.array(drawn)
