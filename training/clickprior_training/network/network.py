"""The whole network: every field as an embedding, then a backbone."""

from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from clickprior.attributes.fields import Side
from clickprior.features.inputs import Features
from clickprior.features.numbers import WIDTH
from clickprior_training.config import ModelConfig
from clickprior_training.logs.rows import POSITIONS
from clickprior_training.network.backbones import BACKBONES
from clickprior_training.network.backbones.base import Shape, Share
from clickprior_training.network.effects import Effects
from clickprior_training.network.memory import Dictionaries, History, read_lists
from clickprior_training.network.table import Table
from clickprior_training.network.velf import PlainIds, VelfIds

Bundle = TypeVar("Bundle", bound=tuple[Any, ...])
VIEWER, AD, PAIR = range(3)


class SideEmbedding(nn.Module):
    """One side's id, categories, lists and numbers as [batch, fields, size]."""

    def __init__(self, side: Side, size: int, config: ModelConfig) -> None:
        super().__init__()
        self.side = side
        columns = [*side.tokens[1:], *side.lists, *side.numbers]
        self.fields = 1 + len(columns)
        self.described_by = [index for index, column in enumerate(columns) if column.source != "context"]
        self.ids = (VelfIds if config.cold_start == "velf" else PlainIds)(len(self.described_by), size)
        by_value = config.numbers in ("scalar", "bucket_value")  # their weights are small, and vary little
        self.numbers = Dictionaries(len(side.numbers), WIDTH, size, 0.5 if by_value else 0.03)
        self.rare = nn.Parameter(torch.randn(self.fields, size) * 0.01)  # what row 0 means, field by field

    def forward(self, inputs: Any, categories: Table, history_keys: Table | None = None) -> tuple[Tensor, Tensor]:
        """The embeddings, and how much of the id's is its own."""
        parts = [categories(inputs.rows[:, 1:])] if len(self.side.tokens) > 1 else []
        if self.side.lists:
            parts.append(read_lists(categories, inputs.items, inputs.weights))
        if self.side.numbers:
            parts.append(self.numbers(inputs.numbers))
        attributes = torch.cat(parts, 1) if parts else None
        described = self.rare[:1] if attributes is None or not self.described_by else attributes
        if 0 < len(self.described_by) < self.fields - 1:  # the context says nothing of who the user is
            described = described[:, self.described_by]
        own, gate = self.ids(inputs.rows[:, 0], described)
        if history_keys:
            own = own + history_keys(inputs.rows[:, 0])
        return (own[:, None] if attributes is None else torch.cat([own[:, None], attributes], 1)) + self.rare, gate


class Network(nn.Module):
    """A service works out the viewer's part (`view`) once for a request, and the ad's (`ad_tower`) once for an ad."""

    calibration: Tensor

    def __init__(self, features: Features, config: ModelConfig) -> None:
        super().__init__()
        viewer, ad, history = features.viewer_side, features.ad_side, features.spec.history
        viewer_keys, pair_keys = len(features.viewer_counts.priors), len(features.pair_counts.priors)
        counts = [len(side.tokens + side.lists + side.numbers) for side in (viewer, ad)]
        parts = [counts[0] + viewer_keys + History.FIELDS * history, counts[1], pair_keys]
        shape = Shape([part for part in parts if part], config.embedding_size, config.hidden)
        self.backbone = BACKBONES[config.name](shape)
        size = self.backbone.size
        self.categories = Table(size, spread=0.02)
        self.viewer, self.ad = SideEmbedding(viewer, size, config), SideEmbedding(ad, size, config)
        self.viewer_counts = Dictionaries(viewer_keys, features.viewer_counts.width, size)
        self.pair_counts = Dictionaries(pair_keys, features.pair_counts.width, size)
        self.history = History(size) if history else None
        self.effects = Effects(features)
        self.positions = nn.Parameter(torch.zeros(POSITIONS))
        self.bias = nn.Parameter(torch.zeros(()))
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    def viewer_tower(self, viewer: Any, live: Any) -> Share:
        fields = [self.viewer(viewer, self.categories)[0]]
        if self.viewer_counts.fields:
            fields.append(self.viewer_counts(live.counts))
        if self.history:
            fields.append(self.history(live.history, live.history_features))
        share = self.backbone.share(VIEWER, torch.cat(fields, 1), viewer.rows)
        return share if self.training else (*share, self.effects.viewer(viewer, live, self.bias))

    def ad_tower(self, ad: Any) -> Share:
        fields, _ = self.ad(ad, self.categories, self.history and self.history.keys)
        share = self.backbone.share(AD, fields, ad.rows)
        return share if self.training else (*share, self.effects.ad(ad))

    def logit(self, view: Share, summary: Share, pair_counts: Tensor) -> Tensor:
        """[batch], before position and calibration. While the network learns, it is without the effects."""
        shares = [view, summary] if self.training else [view[:-1], summary[:-1]]
        if self.pair_counts.fields:
            shares.append(self.backbone.share(PAIR, self.pair_counts(pair_counts), None))
        logit: Tensor = self.backbone(shares).squeeze(1)
        return logit + self.bias if self.training else self.effects(logit, view[-1], summary[-1], pair_counts)

    def forward(self, inputs: Any) -> Tensor:
        return self.logit(self.viewer_tower(inputs.viewer, inputs.live), self.ad_tower(inputs.ad), inputs.pair_counts)

    def calibrate(self, logit: Tensor) -> Tensor:
        return torch.sigmoid(logit.mul(self.calibration[0]).add(self.calibration[1]))

    @property
    def penalty(self) -> Tensor:
        return self.viewer.ids.penalty + self.ad.ids.penalty

    def tables(self) -> Iterator[Table]:
        """Those that gradients train."""
        return (m for name, m in self.named_modules() if isinstance(m, Table) and not name.startswith("effects"))

    @property
    def sizes(self) -> dict[str, int]:
        tables = {"categories": self.categories, "users": self.viewer.ids.offsets, "ads": self.ad.ids.offsets}
        return {name: len(table.weight) for name, table in tables.items()}

    def grow(self, sizes: dict[str, int]) -> None:
        """Add rows for new tokens."""
        self.categories.grow(sizes["categories"])
        self.effects.values.grow(sizes["categories"])
        for name, ids in (("users", self.viewer.ids), ("ads", self.ad.ids)):
            ids.frequency = nn.functional.pad(ids.frequency, (0, sizes[name] - len(ids.frequency)))
            for table in (module for module in ids.modules() if isinstance(module, Table)):
                table.grow(sizes[name])
        if self.history:
            self.history.keys.grow(sizes["ads"])

    def restore(self, state: dict[str, Tensor]) -> None:
        """Load a state, with however many rows it has."""
        tables = {"categories": "categories", "users": "viewer.ids.offsets", "ads": "ad.ids.offsets"}
        self.grow({name: len(state[f"{table}.weight"]) for name, table in tables.items()})
        self.load_state_dict(state)

    def tensors(self, arrays: Bundle) -> Bundle:
        """A named tuple of arrays as one of tensors, on this network's device."""
        parts = (self.tensors(p) if isinstance(p, tuple) else torch.from_numpy(p).to(self.bias.device) for p in arrays)
        return type(arrays)(*parts)
