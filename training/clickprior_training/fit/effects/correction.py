"""Correcting a trained network with additive effects.

Gradient steps need many clicks to find which few crosses matter, and pick up noise while they look. The
additive model finds those crosses by their evidence. It is fitted on top of the network and without it, and
the validation rows choose the blend of the two.
"""

from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, join, take
from clickprior.features.history import HISTORY_FEATURES
from clickprior.features.inputs import Inputs, SideInputs
from clickprior_training.fit.calibration import fit_platt, log_losses
from clickprior_training.fit.effects.regression import Regression, Solution
from clickprior_training.fit.effects.vectors import SideFields, install
from clickprior_training.fit.learner import Learner
from clickprior_training.logs.rows import Rows
from clickprior_training.parallel import ranks, threads
from clickprior_training.replay import outages
from clickprior_training.replay.replay import Window

USUAL_SLOPE = 0.7
"""Of a count's posterior log-odds: one, but for what the keys have in common."""
TRUSTS, USUAL_TRUST, TRUST_PRIOR_SCALE = np.linspace(0.2, 1, 5), 0.5, 0.3


class Sample(NamedTuple):
    viewer: SideInputs
    ad: SideInputs  # with the pair's fields after its own
    counts: Array  # the viewer's counts and history features, then the pair's counts
    logit: Array
    fixed_term: Array  # of the position and the content, whatever the trust in the network
    label: Array
    weight: Array


def correct(learner: Learner, recent: Window, validation: Window | None = None) -> None:
    """Fit the effects on the recent rows. Without validation rows, the trust in the network stays."""
    effects, random = learner.network.effects, np.random.default_rng(0)
    trust = float(effects.trust)
    effects.clear()
    recent = take(recent, order := random.permutation(len(recent.rows.time)))
    recent.rows.weight[:] *= 2 ** (order / len(order))  # the oldest row counts half as much as the newest
    outages.simulate(recent, learner.features, random)
    parts = [_sample(learner, window) for window in (recent, validation) if window is not None]
    sample, size = join(parts), len(parts[0].label)
    label, weight = sample.label, sample.weight * (np.arange(len(sample.label)) < size)
    clicks, others = weight * label, weight * (1 - label)
    totals, rows = ranks.summed([clicks.sum(), others.sum()], [np.count_nonzero(clicks), np.count_nonzero(others)])
    if not rows.all():
        return
    # Thinning one class only shifts a logistic model. So each class counts as the rows that it has, not as the
    # impressions that they stand for, which would overstate the evidence.
    click_weight, other_weight = totals / rows
    offset = sample.fixed_term + np.log(other_weight / click_weight)
    viewer, ad = (SideFields(inputs, len(effects.values.weight)) for inputs in sample[:2])
    regression = Regression(
        viewer.fields, ad.fields, sample.counts, label, clicks / click_weight + others / other_weight
    )
    base = np.log(totals[0] / totals[1])

    encoders = learner.features.viewer_counts, learner.features.pair_counts
    log_odds = np.concatenate([encoders[0].log_odds(), np.zeros(HISTORY_FEATURES), encoders[1].log_odds()])
    usual = (USUAL_SLOPE * log_odds * (learner.features.spec.count_unit == 1)).astype(np.float32)

    def fitted(trust: float) -> Solution:
        """Where the network is not trusted, the model starts from the base rate and the counts' own odds."""
        found = regression.fit(offset + trust * sample.logit + (1 - trust) * (base + sample.counts @ usual))
        logits = found.logits[size:] - np.log(other_weight / click_weight)
        return Solution(logits, found.intercept + (1 - trust) * base, found.slopes + (1 - trust) * usual, found.tables)

    if validation is None:
        solution = fitted(trust)
    else:
        alone, on_top = (threads.mapped if ranks.world_size() == 1 else map)(fitted, (0.0, 1.0))
        held_out = ranks.gather((alone.logits, on_top.logits, parts[1].label, parts[1].weight + 1e-12))
        columns = list(map(np.concatenate, zip(*held_out, strict=True)))
        trust = float(min(TRUSTS, key=lambda trust: _negative_log_posterior(trust, *columns)))
        solution = alone.blend(on_top, trust)
    install(effects, solution, trust, viewer, ad)


def _sample(learner: Learner, window: Window) -> Sample:
    in_ones = learner.features.spec.count_unit == 1  # a sampled log's counts are noisier than those that will be served

    def of_batch(rows: Rows, inputs: Inputs) -> Sample:
        viewer, live, ad, pair, pair_counts = inputs
        counts = np.hstack([live.counts, live.history_features.sum(2), pair_counts.dictionaries]) * in_ones
        logits, appeals = learner.logits_and_appeals(inputs)
        fixed_terms = learner.position_terms(rows) + appeals
        return Sample(viewer, _side_by_side(ad, pair), counts, logits - appeals, fixed_terms, rows.label, rows.weight)

    return join(learner.over_batches(of_batch, window))


def _side_by_side(ad: SideInputs, pair: SideInputs) -> SideInputs:
    longest = max(ad.items.shape[2], pair.items.shape[2])

    def lists(*parts: Array) -> Array:
        return np.hstack([np.pad(part, [(0, 0), (0, 0), (0, longest - part.shape[2])]) for part in parts])

    return ad._replace(
        rows=np.hstack([ad.rows, pair.rows]),
        items=lists(ad.items, pair.items),
        weights=lists(ad.weights, pair.weights),
        numbers=np.hstack([ad.numbers, pair.numbers]),
    )


def _negative_log_posterior(trust: float, alone: Array, on_top: Array, label: Array, weight: Array) -> float:
    """Minus the log of the posterior of this trust."""
    logits = (1 - trust) * alone + trust * on_top
    slope, shift = fit_platt(logits, label, weight)
    loss = weight @ log_losses(slope * logits + shift, label) / weight[label == label.max()].mean()
    return float(loss + ((trust - USUAL_TRUST) / TRUST_PRIOR_SCALE) ** 2 / 2)
