"""Neural factorisation machine (He and Chua, 2017)."""

from torch import Tensor, nn

from clickprior_training.network.backbones.base import Shape, Share, mlp, total
from clickprior_training.network.backbones.lr import LR


class NFM(LR):
    """logit = linear + MLP(½((Σv)² − Σv²))."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.deep = nn.Sequential(nn.Linear(shape.size, shape.hidden[0]), mlp(shape.hidden))

    def share(self, part: int, v: Tensor, rows: Tensor | None) -> Share:
        return self.linear(part, v), v.sum(1), (v * v).sum(1)

    def forward(self, shares: list[Share]) -> Tensor:
        linear, sums, squares = total(shares)
        deep: Tensor = self.deep((sums * sums - squares) * 0.5)
        return linear + deep
