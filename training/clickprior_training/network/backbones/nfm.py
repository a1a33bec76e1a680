"""Neural factorisation machine (He and Chua, 2017)."""

from torch import Tensor, nn

from clickprior_training.network.backbones.base import Gains, Shape, Share, mlp, total
from clickprior_training.network.backbones.lr import LR


class NFM(LR):
    """logit = linear + MLP(½((Σv)² − Σv²))."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.gains = Gains(shape, 3.0)  # the pairs reach the logit only through the MLP, which damps them
        self.deep = nn.Sequential(nn.Linear(shape.size, shape.hidden[0]), mlp(shape.hidden))

    def share(self, part: int, v: Tensor, rows: Tensor | None) -> Share:
        scaled = self.gains.applied(part, v)
        return self.linear(part, v), scaled.sum(1), (scaled * scaled).sum(1)

    def forward(self, shares: list[Share]) -> Tensor:
        linear, sums, squares = total(shares)
        deep: Tensor = self.deep((sums * sums - squares) * 0.5)
        return linear + deep
