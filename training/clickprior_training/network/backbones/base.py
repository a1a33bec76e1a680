"""What lets a backbone read as its formula, and still be worked out one side at a time.

Fields belong to up to three sides: the viewer's (worked out once for a request), the ad's (once for a model) and
the pair's. A `Layer` knows what it can precompute from one side alone, and how to finish from all of them. A
`Backbone` collects what its layers precompute, so its `forward` holds nothing but the formula.
"""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from torch import Tensor, nn

VIEWER, AD, PAIR = range(3)
Outputs = tuple[Tensor, ...]
"""What is precomputed from one side. Each tensor is [batch, ...]."""


class Shape(NamedTuple):
    side_fields: list[int]  # how many fields each side has; a pair without any is left out
    size: int  # of an embedding
    hidden: list[int]

    @property
    def fields(self) -> int:
        return sum(self.side_fields)


class Embeddings(NamedTuple):
    """One side's fields."""

    side: int  # VIEWER, AD or PAIR
    vectors: Tensor  # [batch, the side's fields, size]
    rows: Tensor | None = None  # [batch, 1 + categories]: the table rows of its id and categories, if it has any


Precomputed = Mapping["Layer", Sequence[Outputs]]
"""For each layer, its outputs for each side."""


class Layer(nn.Module):
    """A function of all the fields, in two steps."""

    def output_count(self, side: int) -> int:
        """How many tensors `precompute` gives."""
        return 1

    def precompute(self, fields: Embeddings) -> Outputs:
        """All the work that needs only one side."""
        raise NotImplementedError

    def finish(self, sides: Sequence[Outputs]) -> Tensor:
        """The layer's value, from what was precomputed for each side."""
        raise NotImplementedError

    def __call__(self, x: Precomputed) -> Tensor:
        value: Tensor = super().__call__(x)
        return value

    def forward(self, x: Precomputed) -> Tensor:
        return self.finish(x[self])


class Backbone(nn.Module):
    """A subclass sets its layers as attributes, and its `forward(x: Precomputed)` gives logits [batch, 1]."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.size = shape.size

    def _layers(self) -> list[Layer]:
        """The last first. That is the MLP, if there is one, whose output int8 narrows."""
        return [child for child in self.children() if isinstance(child, Layer)][::-1]

    def precompute(self, fields: Embeddings) -> Outputs:
        """Every layer's outputs for one side, in one flat tuple as a graph returns them."""
        return tuple(output for layer in self._layers() for output in layer.precompute(fields))

    def finish(self, sides: Sequence[Outputs]) -> Tensor:
        """Logits [batch, 1], from what `precompute` gave for each side."""
        x: dict[Layer, list[Outputs]] = {layer: [] for layer in self._layers()}
        for side, outputs in enumerate(sides):
            remaining = iter(outputs)
            for layer in x:
                x[layer].append(tuple(islice(remaining, layer.output_count(side))))
        logits: Tensor = self(x)
        return logits
