"""Vectors and texts as the network's inputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats, Tokens
from clickprior.attributes.content import KINDS, WORD
from clickprior.attributes.fields import Side
from clickprior.jit import kernel

VIEWER_WORDS, AD_WORDS = 16, 64
"""This many of each side's first words are compared with the other's."""


class VectorScale(NamedTuple):
    """Of one column's training rows."""

    mean: list[float]
    radius: float  # their typical distance from it


class VectorEncoder:
    def __init__(self, scales: Sequence[VectorScale]) -> None:
        self._scales = [(np.array(mean, np.float32), np.float32(radius)) for mean, radius in scales]

    def encode(self, side: Side, vectors: Floats) -> Floats:
        """Each column centred and scaled to a length of about one, and then for each a flag that it is missing."""
        if not self._scales:
            return vectors
        columns = list(zip(side.split_vectors(vectors), self._scales, strict=True))
        scaled = [_bounded((own.astype(np.float64) - mean) / radius) for own, (mean, radius) in columns]
        return np.hstack([*scaled, *(np.isnan(own[:, :1]) for own, _ in columns)], dtype=np.float32)


def _bounded(vectors: Array) -> Array:
    """A vector far from all of training's, as one on another scale is, keeps only its direction. Missing is zero."""
    known, most = np.nan_to_num(vectors), 1.5 + 2.5 / math.sqrt(vectors.shape[1])
    bounded: Array = known * (most / np.linalg.norm(known, axis=1, keepdims=True).clip(min=most))
    return bounded


def word_marks(side: Side, items: Tokens, most: int) -> Floats:
    """[rows, most]: a number from 1 up for each word, seen in training or not, which is the same in every column."""
    marks = np.zeros((len(items), most), np.float32)
    if most:
        salts = np.array([column.word_salt if column.is_text else 0 for column in side.lists], np.uint64)
        _mark(np.ascontiguousarray(items), salts, marks)
    return marks


@kernel
def _mark(items: Tokens, salts: Array, marks: Floats) -> None:
    for row in range(len(items)):
        found = 0
        for column in range(len(salts)):
            for item in items[row, column]:
                if salts[column] and item and item & np.uint64(KINDS) == WORD and found < marks.shape[1]:
                    mark, is_new = np.float32(((item ^ salts[column]) >> np.uint64(41)) + np.uint64(1)), True
                    for earlier in range(found):
                        is_new &= marks[row, earlier] != mark
                    marks[row, found] = mark * is_new
                    found += is_new
