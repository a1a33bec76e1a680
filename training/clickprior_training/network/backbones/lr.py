"""Logistic regression."""

from torch import Tensor

from clickprior_training.network.backbones.base import Backbone, Shape, Share, SplitLinear, total


class LR(Backbone):
    """logit = Σ⟨wi, vi⟩, which gives each value of each field one weight."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.linear = SplitLinear(shape, 1)

    def share(self, part: int, v: Tensor, rows: Tensor | None) -> Share:
        return (self.linear(part, v),)

    def forward(self, shares: list[Share]) -> Tensor:
        return total(shares)[0]
