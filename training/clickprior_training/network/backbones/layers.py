"""The layers that backbones are written in. Below, vi is the embedding of field i, and v all of them end to end."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import torch
from torch import Tensor, nn

from clickprior_training.network.backbones.base import AD, Embeddings, Layer, Outputs, Shape


def add_sides(sides: Sequence[Outputs]) -> list[Tensor]:
    """Each output, summed over the sides."""
    return [reduce(torch.add, terms) for terms in zip(*sides, strict=True)]


class Activation(nn.Module):
    """ReLU, with dropout while the network learns."""

    dropout = 0.0

    def forward(self, x: Tensor) -> Tensor:
        x = torch.relu(x)
        if not (self.training and self.dropout):
            return x
        return x * (torch.rand_like(x).gt_(self.dropout) / (1 - self.dropout))


def hidden_layers(widths: Sequence[int]) -> nn.Sequential:
    """What follows a first linear layer of `widths[0]` outputs, down to one logit."""
    layers = nn.Sequential()
    for inputs, outputs in pairwise([*widths, 1]):
        layers.append(Activation())
        layers.append(nn.Linear(inputs, outputs))
    return layers


class Gains(nn.ParameterList):
    """A learnt scale for each field's embedding in the pairwise terms.

    It changes nothing that a model can express. But dozens of fields make hundreds of pairs, which overfit a
    log with few clicks unless they start quiet.
    """

    def __init__(self, shape: Shape, start: float = 0.25) -> None:
        super().__init__(nn.Parameter(torch.full((fields,), start)) for fields in shape.side_fields)

    def scale(self, fields: Embeddings) -> Tensor:
        scaled: Tensor = fields.vectors * self[fields.side][:, None]
        return scaled


class Linear(Layer, nn.ModuleList):
    """Wv + b, as [batch, outputs]. Each side has its own columns of W, and the ad's adds b."""

    def __init__(self, shape: Shape, outputs: int = 1) -> None:
        super().__init__()
        for side, fields in enumerate(shape.side_fields):
            self.append(nn.Linear(fields * shape.size, outputs, bias=side == AD))
        spread = (shape.fields * shape.size) ** -0.5
        for parameter in self.parameters():
            is_bias = parameter.ndim == 1
            nn.init.normal_(parameter, std=0.0 if is_bias else spread)

    def precompute(self, fields: Embeddings) -> Outputs:
        return (self[fields.side](fields.vectors.flatten(1)),)

    def finish(self, sides: Sequence[Outputs]) -> Tensor:
        return add_sides(sides)[0]


class Mlp(Layer):
    """MLP(v), as [batch, 1]. Its first layer is precomputed."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.first = Linear(shape, shape.hidden[0])
        self.rest = hidden_layers(shape.hidden)

    def precompute(self, fields: Embeddings) -> Outputs:
        return self.first.precompute(fields)

    def finish(self, sides: Sequence[Outputs]) -> Tensor:
        logit: Tensor = self.rest(self.first.finish(sides))
        return logit


class Stacked(Layer):
    """The embeddings themselves, as [batch, fields, size]."""

    def __init__(self, gains: Gains | None = None) -> None:
        super().__init__()
        self.gains = gains

    def precompute(self, fields: Embeddings) -> Outputs:
        return (fields.vectors if self.gains is None else self.gains.scale(fields),)

    def finish(self, sides: Sequence[Outputs]) -> Tensor:
        return torch.cat([vectors for (vectors,) in sides], 1)


class FactorisationMachine(Layer):
    """Wv + b + Σ⟨vi, vj⟩ over pairs, as [batch, 1]. The sum over pairs is ½|Σvi|² − ½Σ|vi|².

    The two terms are one layer so that a side's Wv − ½Σ|vi|² is one number to keep and to add, not two.
    """

    identities: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.size = shape.size
        self.linear = Linear(shape)
        self.gains = Gains(shape)
        self.register_buffer("identities", torch.eye(shape.size).repeat(shape.fields, 1), persistent=False)

    def output_count(self, side: int) -> int:
        return 2

    def precompute(self, fields: Embeddings) -> Outputs:
        # As products with constant matrices, which are several times quicker than sums over an axis.
        flat = fields.vectors.flatten(1)
        gains = self.gains[fields.side][:, None].expand(-1, self.size).reshape(-1, 1)
        half_squares = (flat * flat) @ (gains * gains * 0.5)
        (linear,) = self.linear.precompute(fields)
        sums = flat @ (gains * self.identities[: len(gains)])
        return linear - half_squares, sums

    def finish(self, sides: Sequence[Outputs]) -> Tensor:
        linear_less_squares, sums = add_sides(sides)
        return linear_less_squares + (sums * sums).sum(1, keepdim=True) * 0.5


class BiInteraction(Layer):
    """Σ vi ⊙ vj over pairs, which is ½((Σvi)² − Σvi²), as [batch, size]."""

    def __init__(self, gains: Gains) -> None:
        super().__init__()
        self.gains = gains

    def output_count(self, side: int) -> int:
        return 2

    def precompute(self, fields: Embeddings) -> Outputs:
        scaled = self.gains.scale(fields)
        return scaled.sum(1), (scaled * scaled).sum(1)

    def finish(self, sides: Sequence[Outputs]) -> Tensor:
        sums, squares = add_sides(sides)
        return (sums * sums - squares) * 0.5
