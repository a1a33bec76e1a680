"""How much log loss a key's counts would save, over a prediction that is built up one key at a time.

A cell's effect on the logit is `Σ (click − p) / (Σ p (1 − p) + strength)`, summed over those of its rows that a
service would have counted by then. The first half of the rows stands for training and the second for serving: gains
are measured on the second, and what an embedding could know is frozen between the two.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from clickprior.arrays import Array, Tokens
from clickprior.attributes.fields import Fields
from clickprior.counts.cells import DAY, HALF_LIVES_SECONDS
from clickprior.counts.keys import Key
from clickprior.jit import kernel
from clickprior_training.logs.rows import Rows

WEAK, STRONG = 4.0, 32.0
"""The strengths that are tried: priors under which effects spread by about 0.5 and by about 0.18."""
EFFECTS = 4
"""Both strengths, for all time and for a decayed sum."""
MOST_HALF_LIVES = 200
"""A longer sample gets a longer half-life, so that no sum overflows."""
MOST_STEP = 1.5


class Cells(NamedTuple):
    numbers: Array  # for each row, from 1. It is 0 where a value is missing
    size: int


class Fit(NamedTuple):
    gain: float  # in nats, over the second half
    shift: Array  # of each row's logit


class Evidence:
    def __init__(self, rows: Rows, fields: Fields, delay_seconds: float) -> None:
        """The rows are in time order, and have both outcomes."""
        self._tokens: dict[str, Tokens] = {}
        for side, values in ((fields.viewer_side, rows.viewer), (fields.ad_side, rows.ad)):
            for column, tokens in zip(side.tokens, values.tokens.T, strict=True):
                self._tokens[str(column)] = np.where(tokens == column.token(None), np.uint64(0), tokens)
        size, clicked = len(rows.time), rows.label > 0
        self._label, self._weight = rows.label.astype(np.float64), rows.weight.astype(np.float64)
        self._served = slice(size // 2, None)
        click_seconds = max(0.0, float(np.median(rows.click_time[clicked] - rows.time[clicked])))
        self._counted = np.searchsorted(rows.time, rows.time - delay_seconds - click_seconds)
        self._learnt = np.minimum(self._counted, self._served.start)
        elapsed = rows.time - rows.time[0]
        self._growth = np.exp2(elapsed / max(HALF_LIVES_SECONDS[DAY], elapsed[-1] / MOST_HALF_LIVES))
        self._logits = np.zeros(size)
        self.add(np.full(size, logit(np.average(self._label, weights=self._weight))))

    @property
    def loss(self) -> float:
        """In nats, over the second half."""
        losses = np.logaddexp(0, self._logits) - self._label * self._logits
        return float((self._weight * losses)[self._served].sum())

    def add(self, shift: Array) -> None:
        self._logits += shift
        probability = expit(self._logits)
        self._residual = self._weight * (self._label - probability)
        self._curvature = self._weight * probability * (1 - probability)

    def cells(self, key: Key) -> Cells:
        """The key without columns has one cell, for all rows."""
        size = len(self._label)
        names, is_known = np.ones(size, np.uint64), np.ones(size, bool)
        for column in key:
            names += self._tokens[column]
            is_known &= self._tokens[column] != 0
        numbers = np.zeros(size, np.int32)
        slots = np.zeros(1 << (2 * size).bit_length(), np.int32)
        return Cells(numbers, _number(names, is_known, slots, numbers))

    def live(self, cells: Cells) -> Fit:
        """What counts would add."""
        return self._fit(cells, self._counted, EFFECTS)

    def frozen(self, cells: Cells) -> Fit:
        """What an embedding for each cell would add."""
        return self._fit(cells, self._learnt, EFFECTS // 2)

    def _fit(self, cells: Cells, known: Array, tried: int) -> Fit:
        """One Newton step along the best of the first `tried` effects."""
        effects, sums = np.zeros((EFFECTS, len(known)), np.float32), np.zeros((cells.size + 1, 4))
        _effects(cells.numbers, known, self._residual, self._curvature, self._growth, sums, effects)
        served = effects[:tried, self._served]
        slopes = np.einsum("er,r->e", served, self._residual[self._served])
        curvatures = np.einsum("er,r->e", served * served, self._curvature[self._served])
        steps = (slopes / (curvatures + 1e-9)).clip(0, MOST_STEP)
        gains = steps * slopes - steps**2 * curvatures / 2
        best = int(gains.argmax())
        return Fit(float(gains[best]), steps[best] * effects[best])


@kernel
def _number(names: Tokens, is_known: Array, slots: Array, numbers: Array) -> int:
    """Returns how many names there are. `slots` is a hash table of 1 + the first row that has each."""
    size, mask = 0, len(slots) - 1
    for row in range(len(names)):
        if is_known[row]:
            slot = np.int64(names[row] >> np.uint64(1)) & mask
            while slots[slot] and names[slots[slot] - 1] != names[row]:
                slot = (slot + 1) & mask
            if slots[slot]:
                numbers[row] = numbers[slots[slot] - 1]
            else:
                size += 1
                slots[slot], numbers[row] = row + 1, size
    return size


@kernel
def _effects(
    cells: Array, known: Array, residual: Array, curvature: Array, growth: Array, sums: Array, effects: Array
) -> None:
    """Each row reads the rows before `known[row]`. Later rows count for more by `growth`, in place of a decay."""
    earlier = 0
    for row in range(len(cells)):
        while earlier < known[row]:
            cell = cells[earlier]
            sums[cell, 0] += residual[earlier]
            sums[cell, 1] += curvature[earlier]
            sums[cell, 2] += residual[earlier] * growth[earlier]
            sums[cell, 3] += curvature[earlier] * growth[earlier]
            earlier += 1
        cell = cells[row]
        if cell:
            effects[0, row] = sums[cell, 0] / (sums[cell, 1] + WEAK)
            effects[1, row] = sums[cell, 0] / (sums[cell, 1] + STRONG)
            effects[2, row] = sums[cell, 2] / (sums[cell, 3] + WEAK * growth[row])
            effects[3, row] = sums[cell, 2] / (sums[cell, 3] + STRONG * growth[row])
