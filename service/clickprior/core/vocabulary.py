"""Which embedding row each token has. Row 0 of every table stands for all rare and unseen values."""

import numpy as np

from clickprior.core.arrays import Array, Tokens
from clickprior.core.jit import kernel


class Vocabulary:
    """An open-addressed table of (token, row), so that it is used straight from a memory-mapped file."""

    def __init__(self, table: Tokens) -> None:
        self.table = table.view()
        self.table.flags.writeable = False

    @classmethod
    def of(cls, tokens: Tokens, rows: Array) -> "Vocabulary":
        table = np.zeros((1 << (2 * len(tokens)).bit_length(), 2), np.uint64)
        _insert(table, tokens, rows.astype(np.uint64))
        return cls(table)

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
