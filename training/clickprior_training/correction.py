"""Correcting a trained network with additive effects.

Gradient steps need many clicks to find which few crosses matter, and pick up noise while they look. The
additive model finds those crosses by their evidence. It is fitted on top of the network and without it, and
the validation rows choose the blend of the two.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from clickprior.core.arrays import Array, join, take
from clickprior.core.count_features import RECOLLECTION
from clickprior.core.features import SideInputs
from clickprior.core.number_features import BUCKETS, WIDTH
from clickprior_training import outages, ranks
from clickprior_training.additive import Field, Regression, Solution
from clickprior_training.calibration import fit_platt, log_losses
from clickprior_training.learner import Learner
from clickprior_training.network.effects import RANK, Effects
from clickprior_training.replay import Window

MOST_VALUES = 500
"""Of one field, the commonest. Rarer ones have too few rows to earn a weight."""
USUAL_SLOPE = 0.7
"""Of a count's posterior log-odds: one, but for what the keys have in common."""
TRUSTS, USUAL_TRUST, TRUST_DOUBT = np.linspace(0.2, 1, 5), 0.5, 0.3
# A number's anchors are pooled into five, between which its effect is linear, and one for a missing number.
_POOLING = np.zeros((WIDTH, 6), np.float32)
_POOLING[:-1, :-1] = (1 - abs(np.linspace(0, 4, BUCKETS + 1)[:, None] - np.arange(5))).clip(0)
_POOLING[-1, -1] = 1


class Sample(NamedTuple):
    viewer: SideInputs
    ad: SideInputs
    counts: Array  # the viewer's counts and recollections, then the pair's counts
    logit: Array
    position_term: Array
    label: Array
    weight: Array


def correct(learner: Learner, recent: Window, validation: Window | None = None) -> None:
    """Fit the effects on the recent rows. Without validation rows, the trust in the network stays."""
    effects, random = learner.network.effects, np.random.default_rng(0)
    trust = float(effects.trust)
    effects.clear()
    recent = take(recent, order := random.permutation(len(recent.rows.time)))
    recent.rows.weight[:] *= 2 ** (order / len(order))  # the oldest row counts half as much as the newest
    outages.stage(recent, learner.features, random)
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
    offset = sample.position_term + np.log(other_weight / click_weight)
    viewer, ad = (_Side(inputs, len(effects.values.weight)) for inputs in sample[:2])
    regression = Regression(
        viewer.fields, ad.fields, sample.counts, label, clicks / click_weight + others / other_weight
    )
    base = np.log(totals[0] / totals[1])

    encoders = learner.features.viewer_counts, learner.features.pair_counts
    usual = (
        USUAL_SLOPE
        * (learner.features.spec.grain == 1)
        * np.concatenate([encoders[0].log_odds(), np.zeros(RECOLLECTION), encoders[1].log_odds()])
    )

    def fitted(trust: float) -> Solution:
        """Where the network is not trusted, the model starts from the base rate and the counts' own odds."""
        found = regression.fit(
            offset + trust * sample.logit + (1 - trust) * (base + sample.counts @ usual.astype(np.float32))
        )
        logits = found.logits[size:] - np.log(other_weight / click_weight)
        return Solution(logits, found.intercept + (1 - trust) * base, found.slopes + (1 - trust) * usual, found.tables)

    if validation is None:
        solution = fitted(trust)
    else:
        alone, on_top = fitted(0.0), fitted(1.0)
        held_out = ranks.gather((alone.logits, on_top.logits, parts[1].label, parts[1].weight + 1e-12))
        columns = list(map(np.concatenate, zip(*held_out, strict=True)))
        trust = float(min(TRUSTS, key=lambda trust: _doubt(trust, *columns)))
        solution = alone.blend(on_top, trust)
    _install(effects, solution, trust, viewer, ad)


def _sample(learner: Learner, window: Window) -> Sample:
    rows = window.rows
    viewer, live, ad, pair_counts = learner.features.inputs(rows.viewer, rows.ad, window.readings)
    counts = np.hstack([live.counts, live.recollections.sum(2), pair_counts])
    counts *= learner.features.spec.grain == 1  # a sampled log's counts are noisier than those that will be served
    return Sample(viewer, ad, counts, learner.logits(window), learner.position_terms(rows), rows.label, rows.weight)


def _doubt(trust: float, alone: Array, on_top: Array, label: Array, weight: Array) -> float:
    """Minus the log of the posterior of this trust."""
    logits = (1 - trust) * alone + trust * on_top
    slope, shift = fit_platt(logits, label, weight)
    loss = weight @ log_losses(slope * logits + shift, label) / weight[label == label.max()].mean()
    return float(loss + ((trust - USUAL_TRUST) / TRUST_DOUBT) ** 2 / 2)


class _Side:
    """One side's fields, each with the matrix that takes its values to the rows of the served vectors.

    Those rows are the category table's, then the numbers' anchors, then one for the constant field.
    """

    def __init__(self, inputs: SideInputs, categories: int) -> None:
        self.fields: list[Field] = []
        self._rows = categories + inputs.numbers.shape[1] + 1
        self.lifts = [self._lift(np.array([self._rows - 1]), np.ones((1, 1)))]
        for rows in inputs.rows.T[1:, :, None]:
            self._add_values(rows, np.ones(rows.shape, np.float32))
        for index in range(inputs.items.shape[1]):
            self._add_values(inputs.items[:, index], inputs.weights[:, index])
        for first in range(0, inputs.numbers.shape[1], WIDTH):
            weights = inputs.numbers[:, first : first + WIDTH] @ _POOLING
            self.fields.append(Field(np.tile(np.arange(6, dtype=np.int32), (len(weights), 1)), weights, 6))
            self.lifts.append(self._lift(categories + first + np.arange(WIDTH), _POOLING))

    def _add_values(self, rows: Array, weights: Array) -> None:
        seen, times = map(np.concatenate, zip(*ranks.gather(np.unique(rows, return_counts=True)), strict=True))
        counts = np.bincount(seen, times * (seen > 0))
        kept = np.argsort(-counts, kind="stable")[: min(MOST_VALUES, max(np.count_nonzero(counts), 1))]
        places = np.full(len(counts), -1, np.int32)
        places[kept] = np.arange(len(kept))
        values = places[rows]
        self.fields.append(Field(values.clip(0), weights * ((values >= 0) & (rows > 0)), len(kept)))
        self.lifts.append(self._lift(kept, np.eye(len(kept))))

    def _lift(self, rows: Array, block: Array) -> sparse.coo_array:
        at, value = block.nonzero()
        return sparse.coo_array((block[at, value], (rows[at], value)), (self._rows, block.shape[1]))

    def vectors(self, factors: list[Array]) -> Array:
        """From each field's vectors [values, RANK], the constant field's first."""
        vectors: Array = sparse.hstack(self.lifts).astype(np.float32) @ np.vstack(factors).astype(np.float32)
        return vectors

    def scales(self) -> list[Array]:
        """How much each value weighs in the rows."""
        sums = [np.bincount(own.values.ravel(), own.weights.ravel() ** 2, own.size) for own in self.fields]
        return [np.sqrt(own + 1) for own in ranks.summed(np.zeros(1), *sums)]


def _install(effects: Effects, solution: Solution, trust: float, viewer: _Side, ad: _Side) -> None:
    left_scales, right_scales = viewer.scales(), ad.scales()
    left, right = ([np.zeros((len(own), RANK)) for own in scales] for scales in (left_scales, right_scales))
    left[0][0, :2], right[0][0, :2] = (solution.intercept, 1), (1, 0)
    for (one, other), table in solution.tables.items():
        if not other:
            left[one][:, 0] = table[:, 0]
        elif not one:
            right[other][:, 1] = table[0]
    if crosses := {pair: table for pair, table in solution.tables.items() if 0 not in pair}:
        ones, others = (sorted(set(indices)) for indices in zip(*crosses, strict=True))
        blocks = [[crosses.get((i, j), 0) * np.outer(left_scales[i], right_scales[j]) for j in others] for i in ones]
        u, strengths, v = randomized_svd(np.block(blocks), RANK - 2, random_state=0)
        for side, indices, scales, factor in ((left, ones, left_scales, u), (right, others, right_scales, v.T)):
            for index, part in zip(
                indices, np.split(factor, np.cumsum([len(scales[i]) for i in indices])), strict=False
            ):
                side[index][:, 2 : 2 + len(strengths)] = part * np.sqrt(strengths) / scales[index][:, None]

    categories, own_slopes = len(effects.values.weight), len(effects.viewer_slopes)
    of_viewer, of_ad = viewer.vectors(left), ad.vectors(right)
    state = {
        "trust": np.array(trust),
        "values.weight": of_viewer[:categories] + of_ad[:categories],
        "viewer_numbers": of_viewer[categories:-1],
        "ad_numbers": of_ad[categories:-1],
        "bases": np.array([of_viewer[-1], of_ad[-1]]),
        "viewer_slopes": solution.slopes[:own_slopes, None],
        "pair_slopes": solution.slopes[own_slopes:, None],
    }
    effects.load_state_dict({name: torch.from_numpy(value) for name, value in state.items()}, strict=False)
