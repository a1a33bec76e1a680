"""The layers that read vectors and texts."""

import torch
from torch import Tensor, nn

from clickprior.attributes.fields import Side
from clickprior_training.network.embedding_table import EmbeddingTable
from clickprior_training.network.inputs import SideTensors
from clickprior_training.network.memory import Dictionaries, read_lists


class Projections(nn.ModuleList):
    """Each of a side's vectors as a field: [batch, their sizes and flags] to [batch, vectors, size]."""

    def __init__(self, side: Side, size: int) -> None:
        super().__init__(Dictionaries(1, column.size, size) for column in side.vectors)
        self.sizes = [column.size for column in side.vectors]

    def forward(self, vectors: Tensor) -> Tensor:
        columns = vectors[:, : sum(self.sizes)].split(self.sizes, 1)
        return torch.cat([project(column) for project, column in zip(self, columns, strict=True)], 1)


class Match(nn.Module):
    """How many words the viewer's and the ad's texts share, as one field [pairs, 1, size]."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.values = Dictionaries(1, 3, size, spread=0.3)

    def forward(self, viewer_words: Tensor, ad_words: Tensor) -> Tensor:
        of_viewer, of_ad = viewer_words.clamp(max=1), ad_words.clamp(max=1)  # 0 is padding
        found = (viewer_words[:, :, None] == ad_words[:, None, :]).float().amax(2)
        shared = (found * of_viewer).sum(1, keepdim=True)
        shares = [shared / present.sum(1, keepdim=True).clamp(min=1) for present in (of_viewer, of_ad)]
        field: Tensor = self.values(torch.cat([*shares, shared.clamp(max=1)], 1))
        return field


class Appeal(nn.Module):
    """What an ad's words and vectors add to its logit for everyone. It is fitted in closed form, and by no gradient."""

    directions: Tensor

    def __init__(self, side: Side) -> None:
        super().__init__()
        self.terms = EmbeddingTable(1)
        self.register_buffer("directions", torch.zeros(sum(column.size + 1 for column in side.vectors), 1))

    def forward(self, ad: SideTensors) -> Tensor:
        """[batch, 1]"""
        parts = [read_lists(self.terms.eval(), ad.items, ad.weights).sum(1)] if ad.items.shape[1] else []
        parts += [ad.vectors @ self.directions] if len(self.directions) else []
        return torch.stack(parts).sum(0)
