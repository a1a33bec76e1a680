"""Adding the users' live posterior to a trained network, where validation rows show that it helps."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl

from clickprior.counts.keys import AD, ALWAYS
from clickprior.counts.tastes import NO_TASTES, Tastes
from clickprior.features.blend import Blend, write_terms
from clickprior.features.correction import CORRECTION
from clickprior.features.counts import Prior
from clickprior_training.fit.ad_vectors import MOST_PAIRS, fit_ad_vectors, pairs_in_histories, pairs_in_rows
from clickprior_training.fit.evidence import gain_from
from clickprior_training.fit.learner import Learner
from clickprior_training.parallel import threads
from clickprior_training.replay.dataset import Dataset

logger = logging.getLogger("clickprior")
LEAST_SHARE = 0.001
"""Of the log loss. For less, a request would do the work for nothing."""
LEAST_SLOPE = 0.2
"""The blend is relative to the network's logit, which therefore has to keep a part."""
_TERMS = ("affinity", "keenness", "own_rate")


def _ad_prior(learner: Learner) -> Prior | None:
    return next((prior for prior in learner.features.spec.priors if prior.key == ALWAYS[AD]), None)


def start_ad_vectors(learner: Learner, dataset: Dataset) -> Callable[[], Tastes]:
    """They need only the training rows, so another core fits them while the network learns."""
    if not (learner.features.spec.history and (prior := _ad_prior(learner))):
        return lambda: NO_TASTES
    return threads.started(lambda: fit_ad_vectors(_latest_pairs(dataset, dataset.train.stop), prior.alpha, prior.beta))


def add_posterior(learner: Learner, dataset: Dataset, tastes: Tastes) -> None:
    """The network has to be calibrated afterwards."""
    features, prior = learner.features, _ad_prior(learner)
    assert prior
    dataset.read_tastes(tastes)
    logits = learner.logits(dataset.validation_window)
    blend, (_, readings) = Blend(tastes.precision, prior.alpha, prior.beta), dataset.validation_window
    terms = np.zeros((len(_TERMS), len(logits), CORRECTION), np.float32)
    for name, out in zip(_TERMS, terms, strict=True):
        write_terms(blend._replace(**{name: 1.0}), readings.tastes, readings.counts[:, AD].copy(), out)
    gain = gain_from(terms.sum(axis=2).T, logits, dataset.validation_window)
    if gain.exceeds(LEAST_SHARE):
        shares = (gain.coefficients / max(gain.slope, LEAST_SLOPE)).tolist()
        features.spec.blend, features.tastes = blend._replace(**dict(zip(_TERMS, shares, strict=True))), tastes
        logger.info("Users' tastes, inferred live, take %.1f%% off the validation loss.", 100 * gain.share)
    dataset.read_tastes(features.tastes)


def renew_ad_vectors(learner: Learner, dataset: Dataset, stop: int) -> None:
    """From all that is known before this row. The blend stays, since no rows are left to fit it on."""
    features, blend = learner.features, learner.features.spec.blend
    if blend is None:
        return
    if dataset.earlier_rows:
        features.tastes = fit_ad_vectors(
            pairs_in_histories(dataset.counts_before(stop)), blend.alpha, blend.beta, features.tastes
        )
    elif (tastes := fit_ad_vectors(_latest_pairs(dataset, stop), blend.alpha, blend.beta)) is not NO_TASTES:
        features.tastes = tastes
    features.spec.blend = blend._replace(precision=features.tastes.precision)
    dataset.read_tastes(features.tastes)


def _latest_pairs(dataset: Dataset, stop: int) -> pl.DataFrame:
    return pairs_in_rows(dataset.latest_chunks(stop, MOST_PAIRS))


@contextmanager
def without_posterior(learner: Learner) -> Iterator[None]:
    """On rows that the ads' vectors have learnt from, it looks better than it is."""
    spec = learner.features.spec
    blend, spec.blend = spec.blend, None
    try:
        yield
    finally:
        spec.blend = blend
