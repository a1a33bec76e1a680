"""AdamW for the dense weights, Adagrad for the tables, and a running average of the dense weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from clickprior_training.fit.recipes import Recipe
from clickprior_training.fit.table_sync import TableSync
from clickprior_training.network.network import Network
from clickprior_training.parallel import ranks

SHRINKS_PER_PASS = 32
"""A step touches only its batch's rows. The prior's pull on all rows is saved up, and applied so often."""


class Optimiser:
    def __init__(self, network: Network, learning_rate: float, steps_per_pass: float, recipe: Recipe) -> None:
        self._recipe, self._steps_per_pass = recipe, steps_per_pass
        self._shrink_steps = max(1, round(steps_per_pass / SHRINKS_PER_PASS))
        self._dense: list[Tensor] = list(network.parameters())
        self._tables = list(network.tables())
        self._rate = learning_rate * recipe.dense_rate
        self._decay = min(1 / (recipe.decay_passes * steps_per_pass), 0.01) / self._rate
        self._moments = [(torch.zeros_like(w), torch.zeros_like(w), w.new_zeros(())) for w in self._dense]
        self._average = [weight.detach().clone() for weight in self._dense]
        self._steps = torch.zeros(())

    @torch.no_grad()
    def step(self, table_sync: TableSync, horizon_steps: float, epochs_done: float) -> None:
        """After a backward pass. The average reaches back about `horizon_steps`."""
        pace = self._recipe.pace(epochs_done)
        with ranks.summing_gradients(self._dense):
            touched = {table: table.learn(pace * self._recipe.table_rate) for table in self._tables}
        table_sync.note(touched)
        if self._recipe.precision and (int(self._steps) + 1) % self._shrink_steps == 0:
            self._shrink(table_sync, pace, self._recipe.pull(epochs_done))
        for matrices in (True, False):  # only matrices decay
            own = [
                (w, w.grad, *m)
                for w, m in zip(self._dense, self._moments, strict=True)
                if w.grad is not None and (w.ndim > 1) == matrices
            ]
            weights, gradients, means, squares, steps = map(list, zip(*own, strict=True))
            # The function, because the class takes a second to import the compiler.
            adamw(
                weights, gradients, means, squares, [], steps, fused=True, amsgrad=False, maximize=False,
                lr=pace * self._rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=self._decay * matrices,
            )  # fmt: skip
        for weight in self._dense:
            weight.grad = None
        self._steps += 1
        torch._foreach_lerp_(self._average, self._dense, 1 / max(1, min(horizon_steps, 1 + float(self._steps) / 4)))

    def _shrink(self, table_sync: TableSync, pace: float, precision: float) -> None:
        share_of_pass = self._shrink_steps / self._steps_per_pass
        with table_sync.changing_all_alike():
            for table in self._tables:
                table.shrink(pace * self._recipe.table_rate, share_of_pass * precision)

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
        tensors = [self._steps, *self._average, *chain.from_iterable(self._moments)]
        return {str(index): tensor for index, tensor in enumerate(tensors)}
