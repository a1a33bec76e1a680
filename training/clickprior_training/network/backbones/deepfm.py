"""DeepFM (Guo et al., 2017)."""

from torch import Tensor

from clickprior_training.network.backbones.base import Shape, Share, SplitLinear, mlp, total
from clickprior_training.network.backbones.fm import FM


class DeepFM(FM):
    """logit = FM(v) + MLP(v), on the same embeddings."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.first = SplitLinear(shape, shape.hidden[0])
        self.rest = mlp(shape.hidden)

    def share(self, part: int, v: Tensor, rows: Tensor | None) -> Share:
        return self.first(part, v), *super().share(part, v, rows)

    def forward(self, shares: list[Share]) -> Tensor:
        deep: Tensor = self.rest(total([share[:1] for share in shares])[0])
        return super().forward([share[1:] for share in shares]) + deep
