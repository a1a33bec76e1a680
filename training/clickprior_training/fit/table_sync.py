"""Keeping the ranks' embedding tables together.

A rank steps its own copy of the tables, and every few steps the ranks add up their changes to the rows that they
touched. With one process, this does nothing.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from clickprior_training.network.embedding_table import EmbeddingTable
from clickprior_training.parallel import ranks

SYNC_EVERY_STEPS = 16


class TableSync:
    """For one pass."""

    def __init__(self, tables: Sequence[EmbeddingTable]) -> None:
        self._tables = list(tables) if ranks.world_size() > 1 else []
        self._agreed = self._copies()
        self._touched = {table: torch.zeros_like(table.squares, dtype=torch.bool) for table in self._tables}
        self._steps = 0

    def note(self, touched: dict[EmbeddingTable, list[Tensor]]) -> None:
        for table in self._tables:
            for rows in touched[table]:
                self._touched[table][rows] = True
        self._steps += 1
        if self._steps % SYNC_EVERY_STEPS == 0:
            self.sync()

    @contextmanager
    def changing_all_alike(self) -> Iterator[None]:
        """For a change that every rank makes to all its rows."""
        self.sync()
        yield
        self._agreed = self._copies()

    def _copies(self) -> dict[EmbeddingTable, Tensor]:
        return {table: torch.column_stack([table.weight, table.squares]) for table in self._tables}

    def sync(self) -> None:
        if not self._tables:
            return
        changes = []
        for table in self._tables:
            rows = self._touched[table].nonzero()[:, 0]
            self._touched[table][rows] = False
            change = torch.column_stack([table.weight[rows], table.squares[rows]]) - self._agreed[table][rows]
            changes.append((rows.cpu().numpy(), change.cpu().numpy()))
        for table, *parts in zip(self._tables, *ranks.gather(changes), strict=True):
            agreed = self._agreed[table]
            rows, change = (
                torch.cat([torch.from_numpy(part[index]) for part in parts]).to(agreed.device) for index in (0, 1)
            )
            agreed.index_add_(0, rows, change)
            table.weight[rows], table.squares[rows] = agreed[rows, :-1], agreed[rows, -1]
