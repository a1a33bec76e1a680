"""Key-value memories: a dictionary becomes `Σ weight · value[key]`, and joins the crosses like any category."""

import torch
from torch import Tensor, nn

from clickprior.features.history import HISTORY_FEATURES, RECENCY, SURPRISE
from clickprior_training.network.embedding_table import EmbeddingTable


class Dictionaries(nn.Module):
    """Several dictionaries with fixed keys: weights [batch, fields × keys] to embeddings [batch, fields, size]."""

    mask: Tensor

    def __init__(self, fields: int, keys: int, size: int, spread: float = 0.03) -> None:
        super().__init__()
        self.fields, self.size = fields, size
        self.values = nn.Parameter(torch.randn(fields * keys, 1, size) * spread)
        self.register_buffer("mask", torch.eye(fields).repeat_interleave(keys, 0)[..., None], persistent=False)

    def forward(self, weights: Tensor) -> Tensor:
        block_diagonal = (self.values * self.mask).flatten(1)  # [fields × keys, fields × size]
        return (weights @ block_diagonal).reshape(-1, self.fields, self.size)


def read_lists(table: EmbeddingTable, items: Tensor, weights: Tensor) -> Tensor:
    """Dictionaries with open keys: items and weights [batch, lists, items] to [batch, lists, size]."""
    vectors: Tensor = table(items)
    return (vectors * weights[..., None]).sum(2)


class History(nn.Module):
    """The user's recent ads as three fields: what they liked, what they saw lately, and how active they are.

        liked, seen = Σ weighting(features[ad]) · key[ad]        activity = W Σ features[ad]

    The candidate's embedding includes its own key, so a cross of the two asks the memory about the candidate:
    Σ weighting · ⟨key[ad], key[candidate]⟩. That is attention without the softmax, which lets the user's side be
    read once for a whole request. `weighting` starts as clicks over expected clicks, and as recency.
    """

    FIELDS = 3

    def __init__(self, size: int) -> None:
        super().__init__()
        self.keys = EmbeddingTable(size, spread=0.02)
        self.weighting = nn.Parameter(torch.eye(HISTORY_FEATURES)[[SURPRISE, RECENCY]])
        self.activity = nn.Parameter(torch.randn(HISTORY_FEATURES, size) * 0.02)

    def forward(self, ads: Tensor, history_features: Tensor) -> Tensor:
        """ads [viewers, 50] and history_features [viewers, HISTORY_FEATURES, 50] to [viewers, 3, size]."""
        tastes = self.weighting @ history_features @ self.keys(ads)
        activity = history_features.sum(2) @ self.activity
        return torch.cat([tastes, activity[:, None]], 1)
