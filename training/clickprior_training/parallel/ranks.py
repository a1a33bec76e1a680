"""Training on several processes under `torchrun`. With one process, everything here does nothing.

Each rank replays and learns the rows of its own users. Dense gradients are summed at every step.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch import distributed as dist

from clickprior.arrays import Array


def start() -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        dist.init_process_group("gloo")


def stop() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def rank() -> int:
    """This process's number, from 0."""
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    """How many processes there are."""
    return dist.get_world_size() if dist.is_initialized() else 1


def gather[Value](value: Value) -> list[Value]:
    """Every rank's value, in the order of the ranks."""
    values: list[Any] = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def summed(*arrays: Any) -> list[Array]:
    """Each array or number, added up over the ranks."""
    parts = [np.asarray(array, np.float64) for array in arrays]
    if world_size() == 1:
        return parts
    dist.all_reduce(flat := torch.from_numpy(np.concatenate([part.ravel() for part in parts])))
    return [
        own.numpy().reshape(part.shape) for own, part in zip(flat.split([p.size for p in parts]), parts, strict=True)
    ]


@contextmanager
def summing_gradients(weights: Sequence[Tensor]) -> Iterator[None]:
    """They travel while the block runs."""
    if world_size() == 1:
        yield
        return
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    sending: Any = dist.all_reduce(flat := torch.cat([own.flatten() for own in gradients]), async_op=True)
    yield
    sending.wait()
    for gradient, part in zip(gradients, flat.split([own.numel() for own in gradients]), strict=True):
        gradient.copy_(part.view_as(gradient))
