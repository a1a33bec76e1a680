"""From a side's inputs to the regression's fields, and from its solution to the vectors that are served."""

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from clickprior.arrays import Array
from clickprior.features.inputs import SideInputs
from clickprior.features.numbers import BUCKETS, WIDTH
from clickprior_training.fit.effects.regression import Field, Solution
from clickprior_training.network.effects import RANK, Effects
from clickprior_training.parallel import ranks

MOST_VALUES = 500
"""Of one field, the commonest. Rarer ones have too few rows to earn a weight."""
# A number's anchors are pooled into five, between which its effect is linear, and one for a missing number.
_POOLING = np.zeros((WIDTH, 6), np.float32)
_POOLING[:-1, :-1] = (1 - abs(np.linspace(0, 4, BUCKETS + 1)[:, None] - np.arange(5))).clip(0)
_POOLING[-1, -1] = 1


class SideFields:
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


def install(effects: Effects, solution: Solution, trust: float, viewer: SideFields, ad: SideFields) -> None:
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
            parts = np.split(factor, np.cumsum([len(scales[index]) for index in indices])[:-1])
            for index, part in zip(indices, parts, strict=True):
                side[index][:, 2 : 2 + len(strengths)] = part * np.sqrt(strengths) / scales[index][:, None]

    categories, own_slopes = len(effects.values.weight), len(effects.viewer_slopes)
    of_viewer, of_ad = viewer.vectors(left), ad.vectors(right)
    first_pair_number = categories + len(effects.ad_numbers)
    state = {
        "trust": np.array(trust),
        "values.weight": of_viewer[:categories] + of_ad[:categories],
        "viewer_numbers": of_viewer[categories:-1],
        "ad_numbers": of_ad[categories:first_pair_number],
        "pair_numbers": of_ad[first_pair_number:-1],
        "bases": np.array([of_viewer[-1], of_ad[-1]]),
        "viewer_slopes": solution.slopes[:own_slopes, None],
        "pair_slopes": solution.slopes[own_slopes:, None],
    }
    effects.load_state_dict({name: torch.from_numpy(value) for name, value in state.items()}, strict=False)
