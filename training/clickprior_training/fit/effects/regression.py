"""An additive logistic model, in which each term is shrunk as far as its own evidence asks (empirical Bayes).

    logit = offset + intercept + Σ numbers · w + Σ W[value of one field, value of another]

A field alone is its pair with the constant field. All the weights of a term share one normal prior, whose
precision is the likeliest of `PRECISIONS`. So a term that explains nothing gets no weight at all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from clickprior.arrays import Array, Floats
from clickprior.jit import kernel
from clickprior_training.parallel import ranks

PRECISIONS = np.array([1, 4, 8, 16, 32, 64, 128, 256, 1024, 4096, 1e12])
USUAL_PRECISION = 32
"""A field alone is expected to move logits by about 0.2, until the rows say otherwise."""
LEAST_EVIDENCE, MOST_CROSSES = 0.5, 8
SWEEPS_OF_NUMBERS, SWEEPS_BEFORE_CROSSES, SWEEPS = 3, 2, 5

Pair = tuple[int, int]
"""Positions among the viewer's and the ad's fields. Position 0 is the constant field."""


class Field(NamedTuple):
    """A dictionary for each row."""

    values: Array  # [rows, most values in a row], each below `size`
    weights: Floats
    size: int


class Solution(NamedTuple):
    logits: Array
    intercept: float
    slopes: Array  # of the numbers
    tables: dict[Pair, Array]

    def blend(self, other: Solution, share: float) -> Solution:
        """`share` of the other, and the rest of this one."""
        tables = {
            pair: (1 - share) * self.tables.get(pair, 0) + share * other.tables.get(pair, 0)
            for pair in self.tables | other.tables
        }
        logits, intercept, slopes = ((1 - share) * a + share * b for a, b in zip(self[:3], other[:3], strict=True))  # type: ignore[operator]
        return Solution(logits, intercept, slopes, tables)  # type: ignore[arg-type]


class Regression:
    """Rows of weight zero are scored, and not learnt from. Each rank has its own rows, and all get the same weights."""

    def __init__(
        self, viewer: Sequence[Field], ad: Sequence[Field], numbers: Floats, label: Floats, weight: Array
    ) -> None:
        constant = Field(np.zeros((len(label), 1), np.int32), np.ones((len(label), 1), np.float32), 1)
        self._viewer, self._ad = [constant, *viewer], [constant, *ad]
        self._label, self._weight = label, weight.astype(np.float32)
        # On their principal axes the numbers are nearly independent, so each can be stepped alone, as values are.
        sums, weights = ranks.summed(self._weight @ numbers, self._weight.sum())
        self._means = (sums / weights).astype(np.float32)
        centred = numbers - self._means
        (covariance,) = ranks.summed(centred.T @ (centred * self._weight[:, None]))
        self._axes = ranks.gather(np.linalg.eigh(covariance)[1].astype(np.float32))[0]
        self._numbers = centred @ self._axes
        self._squares = self._numbers**2

    def fit(self, offset: Array) -> Solution:
        logits, intercept, slopes = offset.astype(np.float32), 0.0, np.zeros(len(self._axes))
        singles = [(index, 0) for index in range(1, len(self._viewer))] + [(0, i) for i in range(1, len(self._ad))]
        tables = {pair: self._zeros(pair) for pair in singles}
        # The numbers go first, and stay. They are counts of earlier rows, and beside a value's weight, which has
        # seen the later rows too, they would look worse than they are.
        for sweep in range(-SWEEPS_OF_NUMBERS, SWEEPS):
            if sweep == SWEEPS_BEFORE_CROSSES:
                tables |= {pair: self._zeros(pair) for pair in ranks.gather(self._crosses(logits))[0]}
            error, curvature = ranks.summed(*map(np.sum, self._derivatives(logits)))
            shift = float(np.clip(error / (curvature + 1), -1, 1))
            intercept, logits = intercept + shift, logits + shift
            for pair, weights in [(None, slopes)] if sweep < 0 else tables.items():
                self._step(pair, weights, logits)
        slopes = self._axes @ slopes
        return Solution(logits, intercept - float(slopes @ self._means), slopes, tables)

    def _zeros(self, pair: Pair) -> Array:
        return np.zeros((self._viewer[pair[0]].size, self._ad[pair[1]].size))

    def _derivatives(self, logits: Floats) -> tuple[Floats, Floats]:
        probability = expit(logits)
        return self._weight * (self._label - probability), self._weight * probability * (1 - probability)

    def _totals(self, pair: Pair | None, error: Floats, curvature: Floats) -> list[Array]:
        """The derivatives for each weight of a term."""
        if pair is None:
            return ranks.summed(error @ self._numbers, curvature @ self._squares)
        totals = self._zeros(pair), self._zeros(pair)
        _sum_up(*self._viewer[pair[0]][:2], *self._ad[pair[1]][:2], error, curvature, *totals)
        return ranks.summed(*totals)

    def _crosses(self, logits: Floats) -> list[Pair]:
        derivatives = self._derivatives(logits)
        pairs = [(viewer, ad) for viewer in range(1, len(self._viewer)) for ad in range(1, len(self._ad))]
        ranked = sorted(((evidence(*self._totals(pair, *derivatives)).max(), pair) for pair in pairs), reverse=True)
        return [pair for gain, pair in ranked[:MOST_CROSSES] if gain > LEAST_EVIDENCE]

    def _step(self, pair: Pair | None, weights: Array, logits: Floats) -> None:
        """One Newton step of one term, in place. Weights that share rows would overshoot, so it is searched along."""
        error, curvature = self._derivatives(logits)
        errors, curvatures = self._totals(pair, error, curvature)
        odds = evidence(errors + curvatures * weights, curvatures)
        if pair is None or 0 in pair:
            odds -= np.log(PRECISIONS.clip(max=4096) / USUAL_PRECISION) ** 2 / 4
        precision = PRECISIONS[odds.argmax()]
        gradient = errors - precision * weights
        step = (gradient / (curvatures + precision)).clip(-1, 1)
        if pair is None:
            change = self._numbers @ step.astype(np.float32)
        else:
            _look_up(*self._viewer[pair[0]][:2], *self._ad[pair[1]][:2], step, change := np.zeros_like(logits))
        (bend,) = ranks.summed(curvature @ change**2)
        length = min(1.0, np.vdot(gradient, step) / (bend + precision * np.vdot(step, step) + 1e-30))
        weights += length * step
        logits += float(length) * change


def evidence(errors: Array, curvatures: Array) -> Array:
    """For each precision, the log of how much likelier the rows are with the term than without it."""
    seen = curvatures > 0
    errors, curvatures, precisions = errors[seen], curvatures[seen], PRECISIONS[:, None]
    gains: Array = (errors**2 / (curvatures + precisions) - np.log1p(curvatures / precisions)).sum(1) / 2
    return gains


@kernel
def _sum_up(
    values: Array, weights: Floats, other_values: Array, other_weights: Floats,
    error: Floats, curvature: Floats, errors: Array, curvatures: Array,
) -> None:  # fmt: skip
    for row in range(len(values)):
        for one in range(values.shape[1]):
            for other in range(other_values.shape[1] if weights[row, one] else 0):
                weight, cell = (
                    weights[row, one] * other_weights[row, other],
                    (values[row, one], other_values[row, other]),
                )
                errors[cell] += weight * error[row]
                curvatures[cell] += weight * weight * curvature[row]


@kernel
def _look_up(
    values: Array, weights: Floats, other_values: Array, other_weights: Floats, table: Array, sums: Floats
) -> None:
    for row in range(len(values)):
        for one in range(values.shape[1]):
            for other in range(other_values.shape[1] if weights[row, one] else 0):
                weight = weights[row, one] * other_weights[row, other]
                sums[row] += weight * table[values[row, one], other_values[row, other]]
