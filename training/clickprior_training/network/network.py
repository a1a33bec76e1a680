"""The whole network: every field as an embedding, then a backbone."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from clickprior.attributes.fields import Side
from clickprior.features.inputs import Features
from clickprior.features.numbers import WIDTH
from clickprior_training.config import ModelConfig
from clickprior_training.logs.rows import POSITIONS
from clickprior_training.network.backbones import BACKBONES
from clickprior_training.network.backbones.base import AD, PAIR, VIEWER, Embeddings, Outputs, Shape
from clickprior_training.network.effects import Effects
from clickprior_training.network.embedding_table import EmbeddingTable
from clickprior_training.network.inputs import InputTensors, LiveTensors, SideTensors
from clickprior_training.network.memory import Dictionaries, History, read_lists
from clickprior_training.network.velf import PlainIds, VelfIds


class Embedded(NamedTuple):
    vectors: Tensor  # [batch, fields, size], the id's first
    gate: Tensor  # [batch, 1]: how much of the id's embedding is its own, not its attributes' prior


def _number_dictionaries(side: Side, size: int, config: ModelConfig) -> Dictionaries:
    by_value = config.numbers in ("scalar", "bucket_value")  # their weights are small, and vary little
    return Dictionaries(len(side.numbers), WIDTH, size, 0.5 if by_value else 0.03)


def _attribute_vectors(
    side: Side, inputs: SideTensors, categories: EmbeddingTable, numbers: Dictionaries
) -> Tensor | None:
    """Every field but the id, as [batch, fields, size]."""
    vectors, ids = [], int(side.has_id)
    if len(side.tokens) > ids:
        vectors.append(categories(inputs.rows[:, ids:]))
    if side.lists:
        vectors.append(read_lists(categories, inputs.items, inputs.weights))
    if side.numbers:
        vectors.append(numbers(inputs.numbers))
    return torch.cat(vectors, 1) if vectors else None


class PairEmbedding(nn.Module):
    """The pair's categories, lists and numbers as [batch, fields, size]. It has no id, and so no prior."""

    def __init__(self, side: Side, size: int, config: ModelConfig) -> None:
        super().__init__()
        self.side = side
        self.numbers = _number_dictionaries(side, size, config)
        self.rare = nn.Parameter(torch.randn(len(side.columns), size) * 0.01)

    def forward(self, inputs: SideTensors, categories: EmbeddingTable) -> Tensor:
        vectors = _attribute_vectors(self.side, inputs, categories, self.numbers)
        assert vectors is not None
        return vectors + self.rare


class SideEmbedding(nn.Module):
    """One side's id, categories, lists and numbers as [batch, fields, size]."""

    def __init__(self, side: Side, size: int, config: ModelConfig) -> None:
        super().__init__()
        self.side = side
        columns = [*side.tokens[1:], *side.lists, *side.numbers]
        self.fields = 1 + len(columns)
        self.described_by = [index for index, column in enumerate(columns) if column.source in ("user", "ad")]
        self.ids = (VelfIds if config.cold_start == "velf" else PlainIds)(len(self.described_by), size)
        self.numbers = _number_dictionaries(side, size, config)
        self.rare = nn.Parameter(torch.randn(self.fields, size) * 0.01)  # what row 0 means, field by field

    def forward(
        self, inputs: SideTensors, categories: EmbeddingTable, history_keys: EmbeddingTable | None = None
    ) -> Embedded:
        attributes = _attribute_vectors(self.side, inputs, categories, self.numbers)
        id_vector, gate = self.ids(inputs.rows[:, 0], self._description(attributes))
        if history_keys:
            id_vector = id_vector + history_keys(inputs.rows[:, 0])
        vectors = id_vector[:, None]
        if attributes is not None:
            vectors = torch.cat([vectors, attributes], 1)
        return Embedded(vectors + self.rare, gate)

    def _description(self, attributes: Tensor | None) -> Tensor:
        """What the id's prior is worked out from. The context and the time say nothing of who the user is."""
        if attributes is None or not self.described_by:
            return self.rare[:1]
        if len(self.described_by) < self.fields - 1:
            return attributes[:, self.described_by]
        return attributes


class Network(nn.Module):
    """A service runs `viewer_tower` once for a request, `ad_tower` once for an ad, and `logit` for each pair.

    A tower's outputs are the backbone's and then, except while the network learns, the side's vector of effects.
    """

    calibration: Tensor

    def __init__(self, features: Features, config: ModelConfig) -> None:
        super().__init__()
        viewer, ad, pair = features.embedded_viewer_side, features.ad_side, features.pair_side
        history = features.spec.history
        viewer_keys, pair_keys = len(features.viewer_counts.priors), len(features.pair_counts.priors)
        viewer_fields, ad_fields = len(viewer.columns), len(ad.columns)
        viewer_fields += viewer_keys + (History.FIELDS if history else 0)
        side_fields = [fields for fields in (viewer_fields, ad_fields, pair_keys + len(pair.columns)) if fields]
        shape = Shape(side_fields, config.embedding_size, config.hidden)
        self.backbone = BACKBONES[config.name](shape)
        size = self.backbone.size
        self.categories = EmbeddingTable(size, spread=0.02)
        self.viewer, self.ad = SideEmbedding(viewer, size, config), SideEmbedding(ad, size, config)
        self.viewer_counts = Dictionaries(viewer_keys, features.viewer_counts.width, size)
        self.pair_counts = Dictionaries(pair_keys, features.pair_counts.width, size)
        self.pair = PairEmbedding(pair, size, config) if pair.columns else None
        self.history = History(size) if history else None
        self.effects = Effects(features)
        self.positions = nn.Parameter(torch.zeros(POSITIONS))
        self.bias = nn.Parameter(torch.zeros(()))
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    def viewer_tower(self, viewer: SideTensors, live: LiveTensors) -> Outputs:
        vectors = [self.viewer(viewer, self.categories).vectors]
        if self.viewer_counts.fields:
            vectors.append(self.viewer_counts(live.counts))
        if self.history:
            vectors.append(self.history(live.history, live.history_features))
        outputs = self.backbone.precompute(Embeddings(VIEWER, torch.cat(vectors, 1), viewer.rows))
        if self.training:
            return outputs
        return *outputs, self.effects.viewer(viewer, live, self.bias)

    def ad_tower(self, ad: SideTensors) -> Outputs:
        history_keys = self.history.keys if self.history else None
        vectors = self.ad(ad, self.categories, history_keys).vectors
        outputs = self.backbone.precompute(Embeddings(AD, vectors, ad.rows))
        if self.training:
            return outputs
        return *outputs, self.effects.ad(ad)

    def logit(self, viewer_outputs: Outputs, ad_outputs: Outputs, pair: SideTensors, pair_counts: Tensor) -> Tensor:
        """[batch], before position and calibration. While the network learns, it is without the effects."""
        if self.training:
            return self._backbone_logit(viewer_outputs, ad_outputs, pair, pair_counts) + self.bias
        viewer_effects, ad_effects = viewer_outputs[-1], self.effects.with_pair(ad_outputs[-1], pair)
        logit = self._backbone_logit(viewer_outputs[:-1], ad_outputs[:-1], pair, pair_counts)
        corrected: Tensor = self.effects(logit, viewer_effects, ad_effects, pair_counts)
        return corrected

    def _backbone_logit(
        self, viewer_outputs: Outputs, ad_outputs: Outputs, pair: SideTensors, pair_counts: Tensor
    ) -> Tensor:
        sides = [viewer_outputs, ad_outputs]
        vectors = [self.pair_counts(pair_counts)] if self.pair_counts.fields else []
        if self.pair:
            vectors.append(self.pair(pair, self.categories))
        if vectors:
            joined = torch.cat(vectors, 1) if len(vectors) > 1 else vectors[0]
            sides.append(self.backbone.precompute(Embeddings(PAIR, joined)))
        return self.backbone.finish(sides).squeeze(1)

    def forward(self, inputs: InputTensors) -> Tensor:
        viewer_outputs = self.viewer_tower(inputs.viewer, inputs.live)
        ad_outputs = self.ad_tower(inputs.ad)
        return self.logit(viewer_outputs, ad_outputs, inputs.pair, inputs.pair_counts)

    def calibrate(self, logit: Tensor) -> Tensor:
        slope, shift = self.calibration[0], self.calibration[1]
        return torch.sigmoid(logit * slope + shift)

    @property
    def device(self) -> torch.device:
        return self.bias.device

    @property
    def penalty(self) -> Tensor:
        return self.viewer.ids.penalty + self.ad.ids.penalty

    def tables(self) -> Iterator[EmbeddingTable]:
        """Those that gradients train."""
        for name, module in self.named_modules():
            if isinstance(module, EmbeddingTable) and not name.startswith("effects"):
                yield module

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
            for table in (module for module in ids.modules() if isinstance(module, EmbeddingTable)):
                table.grow(sizes[name])
        if self.history:
            self.history.keys.grow(sizes["ads"])

    def restore(self, state: dict[str, Tensor]) -> None:
        """Load a state, with however many rows it has."""
        tables = {"categories": "categories", "users": "viewer.ids.offsets", "ads": "ad.ids.offsets"}
        self.grow({name: len(state[f"{table}.weight"]) for name, table in tables.items()})
        self.load_state_dict(state)
