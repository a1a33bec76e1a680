"""Factorisation machine (Rendle, 2010)."""

from torch import Tensor

from clickprior_training.network.backbones.base import Backbone, Precomputed, Shape
from clickprior_training.network.backbones.layers import FactorisationMachine


class FM(Backbone):
    """logit = linear + Σ⟨vi, vj⟩ over pairs."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.fm = FactorisationMachine(shape)

    def forward(self, x: Precomputed) -> Tensor:
        return self.fm(x)
