"""Factorisation machine (Rendle, 2010)."""

from torch import Tensor

from clickprior_training.network.backbones.base import Gains, Shape, Share, total
from clickprior_training.network.backbones.lr import LR


class FM(LR):
    """logit = linear + Σ⟨vi, vj⟩ over pairs, which is linear + ½(|Σv|² − Σ|v|²)."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.gains = Gains(shape)

    def share(self, part: int, v: Tensor, rows: Tensor | None) -> Share:
        scaled = self.gains.applied(part, v)
        flat = scaled.flatten(1)
        return self.linear(part, v) - (flat * flat).sum(1, keepdim=True) * 0.5, scaled.sum(1)

    def forward(self, shares: list[Share]) -> Tensor:
        own, sums = total(shares)
        return own + (sums * sums).sum(1, keepdim=True) * 0.5
