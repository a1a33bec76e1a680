"""Logistic regression."""

from torch import Tensor

from clickprior_training.network.backbones.base import Backbone, Precomputed, Shape
from clickprior_training.network.backbones.layers import Linear


class LR(Backbone):
    """logit = Σ⟨wi, vi⟩, which gives each value of each field one weight."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.linear = Linear(shape)

    def forward(self, x: Precomputed) -> Tensor:
        return self.linear(x)
