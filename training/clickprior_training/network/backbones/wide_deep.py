"""Wide and deep (Cheng et al., 2016)."""

import torch
from torch import Tensor

from clickprior_training.network.backbones.base import Shape, Share, SplitLinear, mlp, total
from clickprior_training.network.backbones.lr import LR
from clickprior_training.network.table import Table

BUCKETS, STRIDE = 1_000_003, 7_919
CROSS_SCALE = 0.1
"""A row has dozens of crosses, and each takes a full step at once."""


class WideDeep(LR):
    """logit = linear + Σ w[viewer's category × ad's category] + MLP(v). Crosses are hashed into buckets."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.crosses = Table(1)
        self.crosses.grow(BUCKETS)
        self.first = SplitLinear(shape, shape.hidden[0])
        self.rest = mlp(shape.hidden)

    def share(self, part: int, v: Tensor, rows: Tensor | None) -> Share:
        share = self.linear(part, v), self.first(part, v)
        if rows is None:
            return share
        return *share, torch.cat([rows[:, :1] * 0, rows[:, 1:]], 1)  # ids are too rare to cross

    def forward(self, shares: list[Share]) -> Tensor:
        linear, first = total([share[:2] for share in shares])
        buckets = (shares[0][2][:, :, None] * STRIDE + shares[1][2][:, None, :]) % BUCKETS
        logit: Tensor = linear + self.crosses(buckets.flatten(1)).sum(1) * CROSS_SCALE + self.rest(first)
        return logit
