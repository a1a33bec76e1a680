"""Neural factorisation machine (He and Chua, 2017)."""

from torch import Tensor, nn

from clickprior_training.network.backbones.base import Backbone, Precomputed, Shape
from clickprior_training.network.backbones.layers import BiInteraction, Gains, Linear, hidden_layers


class NFM(Backbone):
    """logit = linear + MLP(Σ vi ⊙ vj over pairs)."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.linear = Linear(shape)
        self.pairs = BiInteraction(Gains(shape, 3.0))  # they reach the logit only through the MLP, which damps them
        self.deep = nn.Sequential(nn.Linear(shape.size, shape.hidden[0]), hidden_layers(shape.hidden))

    def forward(self, x: Precomputed) -> Tensor:
        logit: Tensor = self.linear(x) + self.deep(self.pairs(x))
        return logit
