"""Wide and deep (Cheng et al., 2016)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from clickprior_training.network.backbones.base import (
    AD,
    PAIR,
    VIEWER,
    Backbone,
    Embeddings,
    Layer,
    Outputs,
    Precomputed,
    Shape,
)
from clickprior_training.network.backbones.layers import (
    Linear,
    Mlp,
)
from clickprior_training.network.embedding_table import EmbeddingTable

BUCKETS, STRIDE = 1_000_003, 7_919
CROSS_SCALE = 0.1
"""A row has dozens of crosses, and each takes a full step at once."""


class WideDeep(Backbone):
    """logit = linear + Σ w[viewer's category × ad's category] + MLP(v). Crosses are hashed into buckets."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.linear = Linear(shape)
        self.buckets = CrossBuckets()
        self.crosses = EmbeddingTable(1)
        self.crosses.grow(BUCKETS)
        self.mlp = Mlp(shape)

    def forward(self, x: Precomputed) -> Tensor:
        crosses: Tensor = self.crosses(self.buckets(x)).sum(1)
        return self.linear(x) + crosses * CROSS_SCALE + self.mlp(x)


class CrossBuckets(Layer):
    """The bucket of each of the viewer's categories with each of the ad's, as [batch, crosses]."""

    def output_count(self, side: int) -> int:
        return 0 if side == PAIR else 1

    def precompute(self, fields: Embeddings) -> Outputs:
        if fields.side == PAIR:
            return ()
        assert fields.rows is not None
        no_id = fields.rows[:, :1] * 0  # ids are too rare to cross
        return (torch.cat([no_id, fields.rows[:, 1:]], 1),)

    def finish(self, sides: Sequence[Outputs]) -> Tensor:
        (viewer,), (ad,) = sides[VIEWER], sides[AD]
        buckets = (viewer[:, :, None] * STRIDE + ad[:, None, :]) % BUCKETS
        return buckets.flatten(1)
