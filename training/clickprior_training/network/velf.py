"""Embeddings of user and ad ids: VELF (Xu et al., 2022), or a plain table."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from clickprior_training.network.embedding_table import EmbeddingTable

SCALE = 0.1
HYPER_PRIOR_WEIGHT = 0.1


class Trust(NamedTuple):
    """How far an id may leave its prior."""

    kl_weight: float
    half_rows: float  # an id with this many training rows is served half of its offset


WARY, FREE = Trust(0.15, 2.0), Trust(0.02, 0.25)
"""Counts tell how often an id is clicked. Without them its embedding has to, and needs more room."""


class PlainIds(nn.Module):
    """A row for each id. Ids without one share the zero row."""

    frequency: Tensor
    trust = WARY

    def __init__(self, attributes: int, size: int) -> None:
        super().__init__()
        self.offsets = EmbeddingTable(size)
        self.register_buffer("frequency", torch.zeros(1))
        self.penalty = torch.zeros(())

    def forward(self, rows: Tensor, attributes: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding [batch, size], and how much of it is the id's own [batch, 1]."""
        return self.offsets(rows), (rows[:, None] > 0).float()


class VelfIds(PlainIds):
    """A posterior for each id, and a prior from its attributes.

        prior      p = N(μp, σp²), from a small network over the attributes' embeddings
        posterior  q = N(μq, σq²), stored as offsets from the prior, so that an id starts at its prior
        training   z = μq + σq · noise, with the penalty a · (KL(q‖p) + b · KL(p‖N(0, I)))
        serving    z = g · μq + (1 − g) · μp, with g = F / (F + k) for an id seen F times in training

    Embeddings are in units of `SCALE`, which makes N(0, I) a plausible spread for them.
    """

    def __init__(self, attributes: int, size: int) -> None:
        super().__init__(attributes, size)
        self.log_spreads = EmbeddingTable(size)
        self.hidden = nn.Sequential(nn.Linear(max(attributes, 1) * size, 2 * size), nn.ReLU())
        self.mean, self.log_spread = nn.Linear(2 * size, size), nn.Linear(2 * size, size)
        nn.init.constant_(self.log_spread.bias, -1.0)

    def forward(self, rows: Tensor, attributes: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.hidden(attributes.flatten(1))
        prior_mean, offset = self.mean(hidden), self.offsets(rows)
        frequency = self.frequency.index_select(0, rows)[:, None]
        gate = frequency / (frequency + self.trust.half_rows)
        if not self.training:
            return SCALE * prior_mean + gate * offset, gate
        prior_log_spread, log_ratio = self.log_spread(hidden), self.log_spreads(rows)
        divergence = divergence_from(offset / SCALE * torch.exp(-prior_log_spread), log_ratio)
        hyper_divergence = divergence_from(prior_mean, prior_log_spread)
        # An id is one draw from its prior however many rows it has, so its rows share its penalty.
        row_penalties = (divergence + HYPER_PRIOR_WEIGHT * hyper_divergence) / frequency.clamp(min=1)
        self.penalty = self.trust.kl_weight * row_penalties.sum()
        noise = torch.exp(prior_log_spread + log_ratio) * torch.randn_like(offset)
        return SCALE * (prior_mean + noise) + offset, gate


def divergence_from(distance: Tensor, log_ratio: Tensor) -> Tensor:
    """KL(q‖p) for each dimension, given (μq − μp) / σp and log(σq / σp)."""
    return (torch.exp(2 * log_ratio) + distance.square() - 1) / 2 - log_ratio
