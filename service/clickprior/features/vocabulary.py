"""Which embedding row each token has. Row 0 of every table stands for all rare and unseen values."""

import numpy as np

from clickprior.arrays import Array, Tokens
from clickprior.jit import kernel


class Vocabulary:
    """An open-addressed table of (token, row), so that it is used straight from a memory-mapped file."""

    def __init__(self, table: Tokens) -> None:
        self.table, self._added = table, 0

    @classmethod
    def empty(cls) -> Vocabulary:
        return cls(np.zeros((1, 2), np.uint64))

    @classmethod
    def of(cls, tokens: Tokens, rows: Array) -> Vocabulary:
        (vocabulary := cls.empty()).add(tokens, rows)
        return vocabulary

    def add(self, tokens: Tokens, rows: Array) -> None:
        """Only for one that started empty."""
        self._added += len(tokens)
        if 2 * self._added >= len(self.table):
            held, held_rows = self.entries()
            self.table = np.zeros((1 << (2 * self._added).bit_length(), 2), np.uint64)
            _insert(self.table, held.copy(), held_rows.astype(np.uint64))
        _insert(self.table, tokens, rows.astype(np.uint64))

    def entries(self) -> tuple[Tokens, Array]:
        held = self.table[self.table[:, 0] != 0]
        return held[:, 0], held[:, 1].astype(np.int64)

    def rows(self, tokens: Tokens) -> Array:
        rows = np.empty(tokens.shape, np.int64)
        if tokens.size:
            _look_up(self.table, tokens.ravel(), rows.ravel())
        return rows


@kernel
def _insert(table: Tokens, tokens: Tokens, rows: Tokens) -> None:
    mask = len(table) - 1
    for entry in range(len(tokens)):
        index = np.int64(tokens[entry]) & mask
        while table[index, 0] != 0 and table[index, 0] != tokens[entry]:
            index = (index + 1) & mask
        table[index, 0], table[index, 1] = tokens[entry], rows[entry]


@kernel
def _look_up(table: Tokens, tokens: Tokens, rows: Array) -> None:
    mask = len(table) - 1
    for entry in range(len(tokens)):
        index = np.int64(tokens[entry]) & mask
        while table[index, 0] != tokens[entry] and table[index, 0] != 0:
            index = (index + 1) & mask
        rows[entry] = table[index, 1]
