"""Deep Crossing (Shan et al., 2016)."""

import torch
from torch import Tensor, nn

from clickprior_training.network.backbones.base import Backbone, Precomputed, Shape
from clickprior_training.network.backbones.layers import Stacked


class DeepCrossing(Backbone):
    """h ← relu(h + W₂ relu(W₁h + b₁) + b₂) for each hidden width, from the stacked embeddings; then a linear."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        width = shape.fields * shape.size
        self.stacked = Stacked()
        self.units = nn.ModuleList(
            nn.Sequential(nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width)) for inner in shape.hidden
        )
        self.out = nn.Linear(width, 1)

    def forward(self, x: Precomputed) -> Tensor:
        h = self.stacked(x).flatten(1)
        for unit in self.units:
            h = torch.relu(h + unit(h))
        logit: Tensor = self.out(h)
        return logit
