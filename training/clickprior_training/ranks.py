"""Training on several processes under `torchrun`. With one process, everything here does nothing.

Each rank replays and learns the rows of its own users. Dense gradients are summed at every step. A rank steps
its own copy of the tables, and every few steps the ranks add up their changes to the rows that they touched.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch import distributed as dist

from clickprior.arrays import Array
from clickprior_training.network.embedding_table import EmbeddingTable

Value = TypeVar("Value")
SHARE_EVERY = 16


def start() -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        dist.init_process_group("gloo")


def stop() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def place() -> tuple[int, int]:
    """This rank's number, and how many there are."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def gather(value: Value) -> list[Value]:
    """Every rank's value, in the order of the ranks."""
    values: list[Any] = [value] * place()[1]
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def summed(*arrays: Any) -> list[Array]:
    """Each array or number, added up over the ranks."""
    parts = [np.asarray(array, np.float64) for array in arrays]
    if place()[1] == 1:
        return parts
    dist.all_reduce(flat := torch.from_numpy(np.concatenate([part.ravel() for part in parts])))
    return [
        own.numpy().reshape(part.shape) for own, part in zip(flat.split([p.size for p in parts]), parts, strict=True)
    ]


@contextmanager
def summing_gradients(weights: Sequence[Tensor]) -> Iterator[None]:
    """They travel while the block runs."""
    if place()[1] == 1:
        yield
        return
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    sending: Any = dist.all_reduce(flat := torch.cat([own.flatten() for own in gradients]), async_op=True)
    yield
    sending.wait()
    for gradient, part in zip(gradients, flat.split([own.numel() for own in gradients]), strict=True):
        gradient.copy_(part.view_as(gradient))


class SharedTables:
    """Keeps the ranks' tables together during one pass."""

    def __init__(self, tables: Sequence[EmbeddingTable]) -> None:
        self._tables = list(tables) if place()[1] > 1 else []
        self._agreed = {table: torch.column_stack([table.weight, table.squares]) for table in self._tables}
        self._touched = {table: torch.zeros_like(table.squares, dtype=torch.bool) for table in self._tables}
        self._steps = 0

    def note(self, touched: dict[EmbeddingTable, list[Tensor]]) -> None:
        for table in self._tables:
            for rows in touched[table]:
                self._touched[table][rows] = True
        self._steps += 1
        if self._steps % SHARE_EVERY == 0:
            self.share()

    def share(self) -> None:
        if not self._tables:
            return
        changes = []
        for table in self._tables:
            rows = self._touched[table].nonzero()[:, 0]
            self._touched[table][rows] = False
            change = torch.column_stack([table.weight[rows], table.squares[rows]]) - self._agreed[table][rows]
            changes.append((rows.cpu().numpy(), change.cpu().numpy()))
        for table, *parts in zip(self._tables, *gather(changes), strict=True):
            agreed = self._agreed[table]
            rows, change = (
                torch.cat([torch.from_numpy(part[index]) for part in parts]).to(agreed.device) for index in (0, 1)
            )
            agreed.index_add_(0, rows, change)
            table.weight[rows], table.squares[rows] = agreed[rows, :-1], agreed[rows, -1]
