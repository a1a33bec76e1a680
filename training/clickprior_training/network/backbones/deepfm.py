"""DeepFM (Guo et al., 2017)."""

from torch import Tensor

from clickprior_training.network.backbones.base import Backbone, Precomputed, Shape
from clickprior_training.network.backbones.layers import FactorisationMachine, Mlp


class DeepFM(Backbone):
    """logit = FM(v) + MLP(v), on the same embeddings, where FM(v) = linear + Σ⟨vi, vj⟩ over pairs."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.fm = FactorisationMachine(shape)
        self.mlp = Mlp(shape)

    def forward(self, x: Precomputed) -> Tensor:
        return self.fm(x) + self.mlp(x)
