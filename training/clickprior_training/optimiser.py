"""AdamW for the dense weights, Adagrad for the tables, and a running average of the dense weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from clickprior_training import ranks
from clickprior_training.network.network import Network

DECAY_PASSES = 2
"""A weight that the data does not hold up fades over this many passes, whatever the size of the log."""


class Optimiser:
    def __init__(self, network: Network, learning_rate: float, steps_per_pass: float) -> None:
        self._dense: list[Tensor] = list(network.parameters())
        self._tables = list(network.tables())
        decay = min(1 / (DECAY_PASSES * steps_per_pass), 0.01) / learning_rate
        groups = [
            {"params": [weight for weight in self._dense if weight.ndim > 1], "weight_decay": decay},
            {"params": [weight for weight in self._dense if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        self._adam = torch.optim.AdamW(groups, learning_rate, fused=True)
        self._average = [weight.detach().clone() for weight in self._dense]
        self._steps = torch.zeros(())

    @torch.no_grad()
    def step(self, shared: ranks.SharedTables, horizon_steps: float) -> None:
        """After a backward pass. The average reaches back about `horizon_steps`."""
        shared.note({table: table.learn() for table in self._tables})
        ranks.sum_gradients(self._dense)
        self._adam.step()
        self._adam.zero_grad()
        self._steps += 1
        torch._foreach_lerp_(self._average, self._dense, 1 / max(1, min(horizon_steps, 1 + float(self._steps) / 4)))

    @torch.no_grad()
    def use_average(self) -> None:
        torch._foreach_copy_(self._dense, self._average)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        current = [weight.detach().clone() for weight in self._dense]
        self.use_average()
        try:
            yield
        finally:
            with torch.no_grad():
                torch._foreach_copy_(self._dense, current)

    def state(self) -> dict[str, Tensor]:
        """The optimiser's own tensors: copying into them restores it."""
        state = {"steps": self._steps}
        for index, (weight, average) in enumerate(zip(self._dense, self._average, strict=True)):
            if not (moments := self._adam.state[weight]):
                moments |= {"step": weight.new_zeros(()), "exp_avg": average * 0, "exp_avg_sq": average * 0}
            state |= {f"{index}.{name}": value for name, value in {**moments, "average": average}.items()}
        return state
