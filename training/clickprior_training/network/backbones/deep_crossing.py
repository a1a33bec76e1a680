"""Deep Crossing (Shan et al., 2016)."""

import torch
from torch import Tensor, nn

from clickprior_training.network.backbones.base import Backbone, Shape, Share, stack


class DeepCrossing(Backbone):
    """x ← relu(x + W₂ relu(W₁x + b₁) + b₂) for each hidden width, from the stacked embeddings; then a linear."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        width = shape.fields * shape.size
        self.units = nn.ModuleList(
            nn.Sequential(nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width)) for inner in shape.hidden
        )
        self.out = nn.Linear(width, 1)

    def forward(self, shares: list[Share]) -> Tensor:
        x = stack(shares).flatten(1)
        for unit in self.units:
            x = torch.relu(x + unit(x))
        logit: Tensor = self.out(x)
        return logit
