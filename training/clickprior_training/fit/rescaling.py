"""Bringing a trained network's priors and number scales up to date, without undoing what its weights have learnt."""

import numpy as np
import torch

from clickprior.arrays import Array
from clickprior.features.inputs import Features
from clickprior.features.numbers import WIDTH, NumberEncoding, encode_numbers
from clickprior_training.fit.learner import Learner
from clickprior_training.logs.rows import Rows
from clickprior_training.replay import survey
from clickprior_training.replay.dataset import Dataset

DRIFT = 0.05
"""A number gets new knots once this share of its values lies between a knot and where the knot would be now."""


def rescale(learner: Learner, dataset: Dataset) -> None:
    """Counts are read relative to their priors, so new priors keep the inputs in the range that the weights know."""
    spec = learner.features.spec
    if spec.priors:
        spec.priors = dataset.fit_priors(least_strength=spec.count_unit if spec.count_unit > 1 else 0.0)
    spec.usual_traffic = dataset.usual_traffic
    passed_seconds = dataset.log.time_of(dataset.train.stop - 1) - learner.census.until
    spec.ages_seconds = survey.age_range(spec.ages_seconds[0], spec.ages_seconds[1] + max(passed_seconds, 0))
    _move_knots(learner, dataset.look_ahead().rows)
    learner.features = Features(spec, learner.features.vocabulary, learner.features.tastes)


@torch.no_grad()
def _move_knots(learner: Learner, recent: Rows) -> None:
    spec, network, effects = learner.features.spec, learner.network, learner.network.effects
    embeddings = network.viewer, network.ad, network.pair
    effect_vectors = effects.viewer_numbers, effects.ad_numbers, effects.pair_numbers
    for side, values, embedding, own_effects in zip(
        spec.fields.sides, recent.sides, embeddings, effect_vectors, strict=True
    ):
        for index, column in enumerate(side.numbers):
            assert embedding is not None
            numbers, old = values.numbers[:, index], spec.knots[str(column)]
            new = survey.fit_knots(numbers, recent, spec.number_encoding)
            if not _has_drifted(numbers, old, new):
                continue
            spec.knots[str(column)] = new
            mixture = torch.from_numpy(_mixture(numbers, old, new, spec.number_encoding)).to(own_effects)
            entries = slice(index * WIDTH, (index + 1) * WIDTH)
            for vectors in (embedding.numbers.values[:, 0], own_effects):
                vectors[entries] = mixture @ vectors[entries]


def _has_drifted(numbers: Array, old_knots: list[float], new_knots: list[float]) -> bool:
    known = np.sort(numbers[np.isfinite(numbers)])
    between = np.searchsorted(known, old_knots, "right") - np.searchsorted(known, new_knots, "right")
    return bool(np.abs(between).max() > DRIFT * len(known))


def _mixture(numbers: Array, old_knots: list[float], new_knots: list[float], encoding: NumberEncoding) -> Array:
    """[WIDTH, WIDTH]: each new entry's vector as a sum of the old ones, so that these numbers embed as they did.

    It is a least-squares fit, in which an entry that no number uses stays as it is.
    """
    old, new = (
        encode_numbers(numbers[:, None].copy(), np.array([knots]), encoding).astype(np.float64)
        for knots in (old_knots, new_knots)
    )
    staying = 1e-3 * np.eye(WIDTH)
    return np.linalg.solve(new.T @ new + staying, new.T @ old + staying)
