"""What backbones have in common.

Fields come in up to three parts: the viewer's (once for a request), the ad's (once for a model) and the
pair's. `share` does all that one part can do alone, and `forward` combines the shares.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

Share = tuple[Tensor, ...]


class Shape(NamedTuple):
    parts: list[int]  # how many fields each has
    size: int
    hidden: list[int]

    @property
    def fields(self) -> int:
        return sum(self.parts)


class Backbone(nn.Module):
    """`forward(shares)` gives logits [batch, 1]."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.size = shape.size

    def share(self, part: int, v: Tensor, rows: Tensor | None) -> Share:
        """From embeddings `v` [batch, fields, size]. `rows` are the part's id and categories, if it has any."""
        return (v,)


class SplitLinear(nn.ModuleList):
    """A linear layer over all the fields, applied a part at a time. The results add up to the whole."""

    def __init__(self, shape: Shape, outputs: int) -> None:
        super().__init__(nn.Linear(n * shape.size, outputs, bias=part == 1) for part, n in enumerate(shape.parts))
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=(shape.fields * shape.size) ** -0.5 * (parameter.ndim - 1))

    def forward(self, part: int, v: Tensor) -> Tensor:
        share: Tensor = self[part](v.flatten(1))
        return share


class Gains(nn.ParameterList):
    """A learnt scale for each field's embedding in the pairwise terms.

    It changes nothing that a model can express. But dozens of fields make hundreds of pairs, which overfit a
    log with few clicks unless they start quiet.
    """

    def __init__(self, shape: Shape, start: float = 0.25) -> None:
        super().__init__(nn.Parameter(torch.full((fields,), start)) for fields in shape.parts)

    def applied(self, part: int, v: Tensor) -> Tensor:
        scaled: Tensor = v * self[part][:, None]
        return scaled


def mlp(widths: Sequence[int]) -> nn.Sequential:
    """What follows a first linear layer of `widths[0]` outputs, down to one logit."""
    layers = [(nn.ReLU(), nn.Linear(inputs, outputs)) for inputs, outputs in pairwise([*widths, 1])]
    return nn.Sequential(*(module for layer in layers for module in layer))


def total(shares: Sequence[Share]) -> list[Tensor]:
    return [reduce(torch.add, terms) for terms in zip(*shares, strict=True)]


def stack(shares: Sequence[Share]) -> Tensor:
    """Every field for every row, where each share starts with its embeddings: [batch, fields, size]."""
    return torch.cat([share[0] for share in shares], 1)
