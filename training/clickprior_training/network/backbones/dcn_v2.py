"""Deep and cross network, version 2 (Wang et al., 2021), in its parallel, low-rank form."""

from torch import Tensor, nn

from clickprior_training.network.backbones.base import Backbone, Precomputed, Shape
from clickprior_training.network.backbones.layers import Mlp, Stacked

LAYERS, RANK = 2, 64


class DCNv2(Backbone):
    """logit = wᵀh + MLP(v), after the cross layers h ← v ⊙ (UVh + b) + h, which start from h = v."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        width = shape.fields * shape.size
        self.stacked = Stacked()
        self.crosses = nn.ModuleList(
            nn.Sequential(nn.Linear(width, RANK, bias=False), nn.Linear(RANK, width)) for _ in range(LAYERS)
        )
        self.out = nn.Linear(width, 1)
        self.mlp = Mlp(shape)

    def forward(self, x: Precomputed) -> Tensor:
        h = v = self.stacked(x).flatten(1)
        for cross in self.crosses:
            h = v * cross(h) + h
        logit: Tensor = self.out(h) + self.mlp(x)
        return logit
