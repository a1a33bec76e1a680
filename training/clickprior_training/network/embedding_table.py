"""An embedding table that learns only the rows that a batch touched."""

import torch
from torch import Tensor, nn

FIRST_SQUARES = 0.1
HALF_LIFE_SECONDS = 14 * 86_400
"""Of the squared gradients, from one training to the next. Were they kept for ever, steps would only shrink."""


class EmbeddingTable(nn.Module):
    """[...] rows to [..., width] vectors, trained by row-wise Adagrad. Row 0 is always zero.

    Squared gradients are summed example by example, so a batch needs no sorting or merging of its rows, and
    a step costs the same whatever the size of the table.
    """

    weight: Tensor
    squares: Tensor

    def __init__(self, width: int, spread: float = 0.0) -> None:
        super().__init__()
        self.spread = spread
        self.register_buffer("weight", torch.zeros(1, width))
        self.register_buffer("squares", torch.zeros(1))
        self._read: list[tuple[Tensor, Tensor]] = []

    def grow(self, rows: int) -> None:
        old, grown = len(self.weight), self.weight.new_empty(rows, self.weight.shape[1])
        grown[:old] = self.weight
        self.weight, self.squares = grown, nn.functional.pad(self.squares, (0, rows - old))
        self.forget(slice(old, None))

    def forget(self, rows: slice | Tensor = slice(1, None)) -> None:
        """Make these rows as if they were new."""
        new = torch.zeros_like(self.weight[rows])
        self.weight[rows] = new.normal_(std=self.spread) if self.spread else new
        self.squares[rows] = 0

    def age(self, seconds: float) -> None:
        self.squares *= 0.5 ** (seconds / HALF_LIFE_SECONDS)

    def halve_squares(self) -> None:
        self.squares /= 2

    def shrink(self, rate: float, precision: float) -> None:
        """The step that a normal prior asks of every row, taken implicitly so that no row overshoots zero."""
        self.weight /= (1 + rate * precision * (self.squares + FIRST_SQUARES).rsqrt())[:, None]

    def forward(self, rows: Tensor) -> Tensor:
        vectors = nn.functional.embedding(rows, self.weight)
        if self.training:
            self._read.append((rows, vectors.requires_grad_()))
        return vectors

    def learn(self, rate: float) -> list[Tensor]:
        """Step the rows that were read since the last call, and return them."""
        read, self._read = self._read, []
        for rows, vectors in read:
            if vectors.grad is not None:
                rows, gradients = rows.flatten(), vectors.grad.flatten(0, -2)
                self.squares.index_add_(0, rows, torch.linalg.vector_norm(gradients, dim=1).square_())
                steps = self.squares.index_select(0, rows).add_(FIRST_SQUARES).rsqrt_().mul_(-rate)
                self.weight.index_add_(0, rows, gradients * steps[:, None])
        self.weight[0] = 0
        return [rows for rows, _ in read]
