"""Factorisation machine (Rendle, 2010)."""

import torch
from torch import Tensor

from clickprior_training.network.backbones.base import Gains, Shape, Share, total
from clickprior_training.network.backbones.lr import LR


class FM(LR):
    """logit = linear + Σ⟨vi, vj⟩ over pairs, which is linear + ½(|Σv|² − Σ|v|²)."""

    identities: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.gains = Gains(shape)
        self.register_buffer("identities", torch.eye(shape.size).repeat(shape.fields, 1), persistent=False)

    def share(self, part: int, v: Tensor, rows: Tensor | None) -> Share:
        # As products with constant matrices, which are several times quicker than sums over an axis.
        flat, gains = v.flatten(1), self.gains[part][:, None].expand(-1, self.size).reshape(-1, 1)
        squares = (flat * flat) @ (gains * gains * 0.5)
        return self.linear(part, v) - squares, flat @ (gains * self.identities[: len(gains)])

    def forward(self, shares: list[Share]) -> Tensor:
        own, sums = total(shares)
        return own + (sums * sums).sum(1, keepdim=True) * 0.5
