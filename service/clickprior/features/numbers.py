"""Numbers as dictionaries over 17 anchors or 16 buckets, with one more entry for a missing number."""

import math
from typing import Literal, get_args

import numpy as np

from clickprior.arrays import Array, Floats
from clickprior.jit import kernel

NumberEncoding = Literal[
    "gravity", "softmax", "linear", "equal_width", "equal_frequency", "tree", "bucket_value", "scalar"
]
BUCKETS = 16
WIDTH = BUCKETS + 2
_CODES = {name: code for code, name in enumerate(get_args(NumberEncoding))}
_GRAVITY, _SOFTMAX, _LINEAR, _BUCKET_VALUE, _SCALAR = 0, 1, 2, 6, 7
_EPSILON = 1e-3


def encode_numbers(numbers: Array, knots: Array, encoding: NumberEncoding) -> Floats:
    """[rows, columns] to [rows, columns × WIDTH].

    `knots` [columns, BUCKETS + 1] never fall, and run from the lowest to the highest value that is told
    apart. They are the anchors or the edges of the buckets, and are all that the three kinds of bucket
    differ in.
    """
    weights = np.zeros((*numbers.shape, WIDTH), np.float32)
    _encode(numbers, knots, _CODES[encoding], weights)
    return weights.reshape(len(numbers), numbers.shape[1] * WIDTH)


@kernel
def _encode(numbers: Array, knots: Array, code: int, weights: Floats) -> None:
    for row in range(len(numbers)):
        for column in range(numbers.shape[1]):
            edges, out = knots[column], weights[row, column]
            if math.isnan(numbers[row, column]):
                out[WIDTH - 1] = 1
                continue
            value = min(max(numbers[row, column], edges[0]), edges[BUCKETS])
            scaled = (value - edges[0]) / max(edges[BUCKETS] - edges[0], 1e-300)
            bucket = 0
            while bucket < BUCKETS - 1 and value >= edges[bucket + 1]:
                bucket += 1
            if code == _GRAVITY or code == _SOFTMAX:  # noqa: SIM109
                nearest = 1 / (abs(scaled - round(scaled * BUCKETS) / BUCKETS) + _EPSILON)
                total = 0.0
                for anchor in range(BUCKETS + 1):
                    pull = 1 / (abs(scaled - anchor / BUCKETS) + _EPSILON)
                    out[anchor] = pull * pull if code == _GRAVITY else math.exp(pull - nearest)
                    total += out[anchor]
                for anchor in range(BUCKETS + 1):
                    out[anchor] /= total
            elif code == _LINEAR:
                share = (value - edges[bucket]) / max(edges[bucket + 1] - edges[bucket], 1e-300)
                out[bucket], out[bucket + 1] = 1 - share, share
            elif code == _SCALAR:
                out[0] = scaled
            else:
                out[bucket] = scaled if code == _BUCKET_VALUE else 1
