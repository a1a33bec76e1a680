"""The whole network: every field as an embedding, then a backbone."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from clickprior.attributes.fields import Side
from clickprior.features.correction import OWN_RATE, SHIFT, TASTE, WEIGHT
from clickprior.features.inputs import Features
from clickprior.features.numbers import WIDTH
from clickprior_training.config import ModelConfig
from clickprior_training.logs.rows import POSITIONS
from clickprior_training.network.backbones import BACKBONES
from clickprior_training.network.backbones.base import AD, PAIR, VIEWER, Embeddings, Outputs, Shape
from clickprior_training.network.backbones.layers import Activation, Gains
from clickprior_training.network.content import Appeal, Match, Projections
from clickprior_training.network.effects import RANK, Effects
from clickprior_training.network.embedding_table import EmbeddingTable
from clickprior_training.network.inputs import InputTensors, LiveTensors, SideTensors
from clickprior_training.network.memory import Dictionaries, History, read_lists
from clickprior_training.network.velf import FREE, PlainIds, VelfIds

LOUD_SPREAD = 0.25


class Embedded(NamedTuple):
    vectors: Tensor  # [batch, fields, size], the id's first
    gate: Tensor  # [batch, 1]: how much of the id's embedding is its own, not its attributes' prior


def _number_dictionaries(side: Side, size: int, config: ModelConfig) -> Dictionaries:
    by_value = config.numbers in ("scalar", "bucket_value")  # their weights are small, and vary little
    return Dictionaries(len(side.numbers), WIDTH, size, 0.5 if by_value else 0.03)


def _attribute_vectors(
    side: Side, inputs: SideTensors, categories: EmbeddingTable, numbers: Dictionaries, projections: Projections
) -> Tensor | None:
    """Every field but the id, as [batch, fields, size]."""
    vectors, ids = [], int(side.has_id)
    if len(side.tokens) > ids:
        vectors.append(categories(inputs.rows[:, ids:]))
    if side.lists:
        vectors.append(read_lists(categories, inputs.items, inputs.weights))
    if side.numbers:
        vectors.append(numbers(inputs.numbers))
    if side.vectors:
        vectors.append(projections(inputs.vectors))
    return torch.cat(vectors, 1) if vectors else None


class PairEmbedding(nn.Module):
    """The pair's categories, lists and numbers as [batch, fields, size]. It has no id, and so no prior."""

    def __init__(self, side: Side, size: int, config: ModelConfig) -> None:
        super().__init__()
        self.side = side
        self.numbers = _number_dictionaries(side, size, config)
        self.projections = Projections(side, size)
        self.rare = nn.Parameter(torch.randn(len(side.columns), size) * 0.01)

    def forward(self, inputs: SideTensors, categories: EmbeddingTable) -> Tensor:
        vectors = _attribute_vectors(self.side, inputs, categories, self.numbers, self.projections)
        assert vectors is not None
        return vectors + self.rare


class SideEmbedding(nn.Module):
    """One side's id, categories, lists and numbers as [batch, fields, size]."""

    def __init__(self, side: Side, size: int, config: ModelConfig) -> None:
        super().__init__()
        self.side = side
        columns = [*side.tokens[1:], *side.lists, *side.numbers, *side.vectors]
        self.fields = 1 + len(columns)
        self.described_by = [index for index, column in enumerate(columns) if column.source in ("user", "ad")]
        self.ids = (VelfIds if config.cold_start == "velf" else PlainIds)(len(self.described_by), size)
        self.numbers = _number_dictionaries(side, size, config)
        self.projections = Projections(side, size)
        self.rare = nn.Parameter(torch.randn(self.fields, size) * 0.01)  # what row 0 means, field by field

    def forward(
        self, inputs: SideTensors, categories: EmbeddingTable, history_keys: EmbeddingTable | None = None
    ) -> Embedded:
        attributes = _attribute_vectors(self.side, inputs, categories, self.numbers, self.projections)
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
            return attributes.index_select(1, torch.tensor(self.described_by, device=attributes.device))
        return attributes


class Network(nn.Module):
    """A service runs `viewer_tower` once for a request, `ad_tower` once for an ad, and `served_logit` for each pair.

    A tower's outputs are the backbone's, the side's words if texts are matched, and then, except while the
    network learns, the side's vector of effects.
    The ad tower's then end with the ad's calibrated logit for the mean viewer, without the shared counts.
    """

    calibration: Tensor
    shared_entries: Tensor
    mean_viewer: Tensor
    mean_pair: Tensor
    mean_viewer_effects: Tensor

    def __init__(self, features: Features, config: ModelConfig) -> None:
        super().__init__()
        viewer, ad, pair = features.embedded_viewer_side, features.ad_side, features.pair_side
        history = features.spec.history
        viewer_keys, pair_keys = len(features.viewer_counts.priors), len(features.pair_counts.priors)
        viewer_fields, ad_fields = len(viewer.columns), len(ad.columns)
        viewer_fields += viewer_keys + (History.FIELDS if history else 0)
        pair_fields = pair_keys + len(pair.columns) + features.matches_texts
        side_fields = [fields for fields in (viewer_fields, ad_fields, pair_fields) if fields]
        shape = Shape(side_fields, config.embedding_size, config.hidden)
        self.backbone = BACKBONES[config.name](shape)
        size = self.backbone.size
        self.categories = EmbeddingTable(size, spread=0.02)
        self.viewer, self.ad = SideEmbedding(viewer, size, config), SideEmbedding(ad, size, config)
        self.viewer_counts = Dictionaries(viewer_keys, features.viewer_counts.width, size)
        self.pair_counts = Dictionaries(pair_keys, features.pair_counts.width, size)
        self.pair = PairEmbedding(pair, size, config) if pair.columns else None
        self.history = History(size) if history else None
        self.match = Match(size) if features.matches_texts else None
        self.appeal = Appeal(ad) if ad.has_text or ad.vectors else None
        self.effects = Effects(features)
        self.positions = nn.Parameter(torch.zeros(POSITIONS))
        self.bias = nn.Parameter(torch.zeros(()))
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))
        shared = torch.tensor(
            ["user.id" not in prior.key and not prior.is_levelled for prior in features.pair_counts.priors]
        )
        self.register_buffer("shared_entries", shared.float().repeat_interleave(features.pair_counts.width), False)
        self.register_buffer("mean_viewer", torch.zeros(1, viewer_fields, size))
        self.register_buffer("mean_pair", torch.zeros(1, pair_fields, size))
        self.register_buffer("mean_viewer_effects", torch.zeros(1, RANK))
        self._viewer_tokens = len(viewer.tokens)
        if not features.spec.priors:
            self.viewer.ids.trust = self.ad.ids.trust = FREE

    def viewer_vectors(self, viewer: SideTensors, live: LiveTensors) -> Tensor:
        vectors = [self.viewer(viewer, self.categories).vectors]
        if self.viewer_counts.fields:
            vectors.append(self.viewer_counts(live.counts))
        if self.history:
            vectors.append(self.history(live.history, live.history_features))
        return torch.cat(vectors, 1)

    def pair_vectors(self, pair: SideTensors, pair_counts: Tensor, words: Outputs) -> Tensor | None:
        """`words` are the viewer's and the ad's."""
        vectors = [self.pair_counts(pair_counts)] if self.pair_counts.fields else []
        if self.match:
            vectors.append(self.match(*words))
        if self.pair:
            vectors.append(self.pair(pair, self.categories))
        if not vectors:
            return None
        return torch.cat(vectors, 1) if len(vectors) > 1 else vectors[0]

    def viewer_tower(self, viewer: SideTensors, live: LiveTensors) -> Outputs:
        outputs = self.backbone.precompute(Embeddings(VIEWER, self.viewer_vectors(viewer, live), viewer.rows))
        outputs += (viewer.words * 1,) if self.match else ()  # a graph's output cannot be its input
        if self.training:
            return outputs
        return *outputs, self.effects.viewer(viewer, live, self.bias)

    def ad_tower(self, ad: SideTensors) -> Outputs:
        outputs = self._ad_outputs(ad)
        return *outputs, self._for_mean_viewer(outputs)

    def _ad_outputs(self, ad: SideTensors) -> Outputs:
        history_keys = self.history.keys if self.history else None
        vectors = self.ad(ad, self.categories, history_keys).vectors
        outputs = self.backbone.precompute(Embeddings(AD, vectors, ad.rows))
        outputs += (ad.words * 1,) if self.match else ()
        if self.training:
            return outputs
        return *outputs, self.effects.ad(ad, self.appeal(ad) if self.appeal else None)

    def _for_mean_viewer(self, ad_outputs: Outputs) -> Tensor:
        """[batch], up to a constant that all ads share."""
        *of_backbone, ad_effects = ad_outputs
        first_row = torch.zeros_like(ad_effects[:, 0], dtype=torch.int64)

        def for_each_ad(fields: Embeddings) -> Outputs:
            return tuple(output.index_select(0, first_row) for output in self.backbone.precompute(fields))

        no_rows = torch.zeros(1, self._viewer_tokens, dtype=torch.int64, device=self.device)
        sides = [for_each_ad(Embeddings(VIEWER, self.mean_viewer, no_rows)), tuple(of_backbone)]
        if self.mean_pair.shape[1]:
            sides.append(for_each_ad(Embeddings(PAIR, self.mean_pair)))
        logit = self.effects.trust * self.backbone.finish(sides) + ad_effects @ self.mean_viewer_effects.T
        return self._calibrated(logit.squeeze(1))

    def _logit(self, viewer_outputs: Outputs, ad_outputs: Outputs, pair: SideTensors, pair_counts: Tensor) -> Tensor:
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
        words = (viewer_outputs[-1], ad_outputs[-1]) if self.match else ()
        if (vectors := self.pair_vectors(pair, pair_counts, words)) is not None:
            sides.append(self.backbone.precompute(Embeddings(PAIR, vectors)))
        return self.backbone.finish(sides).squeeze(1)

    def _calibrated(self, logit: Tensor) -> Tensor:
        return logit * self.calibration[0] + self.calibration[1]

    def served_logit(
        self, viewer_outputs: Outputs, ad_outputs: Outputs, pair: SideTensors, pair_counts: Tensor, corrections: Tensor
    ) -> Tensor:
        """[batch], calibrated and corrected. The shared counts fade out as the ad's measured rate takes over."""
        weight, shift = corrections[:, WEIGHT], corrections[:, SHIFT]
        if len(self.shared_entries):
            pair_counts = pair_counts * (1 - weight[:, None] * self.shared_entries)
        logit = self._logit(viewer_outputs, ad_outputs[:-1], pair, pair_counts)
        logit = logit + corrections[:, TASTE] + (1 - weight) * corrections[:, OWN_RATE]
        return self._calibrated(logit) + shift - weight * ad_outputs[-1]

    def served(self, inputs: InputTensors) -> Tensor:
        """`served_logit`, with the towers."""
        towers = self.viewer_tower(inputs.viewer, inputs.live), self.ad_tower(inputs.ad)
        return self.served_logit(*towers, inputs.pair, inputs.pair_counts, inputs.corrections)

    def forward(self, inputs: InputTensors) -> Tensor:
        """[batch], before position, calibration and correction. While it learns, it has no effects or posterior."""
        viewer_outputs = self.viewer_tower(inputs.viewer, inputs.live)
        logit = self._logit(viewer_outputs, self._ad_outputs(inputs.ad), inputs.pair, inputs.pair_counts)
        if self.training:
            return logit + self.appeal(inputs.ad).squeeze(1) if self.appeal else logit
        return logit + inputs.corrections[:, TASTE] + inputs.corrections[:, OWN_RATE]

    @torch.no_grad()
    def start_loud(self, dropout: float) -> None:
        """For a log that can bear it: crosses at full strength from the first step, and ids that already differ."""
        for module in self.modules():
            if isinstance(module, Activation):
                module.dropout = dropout
            elif isinstance(module, Gains):
                for gains in module:
                    gains.clamp_(min=1)
        self.categories.spread = LOUD_SPREAD
        for ids in self.ids.values():
            ids.offsets.spread, ids.trust = LOUD_SPREAD, ids.trust._replace(kl_weight=FREE.kl_weight)

    @property
    def device(self) -> torch.device:
        return self.bias.device

    @property
    def penalty(self) -> Tensor:
        return self.viewer.ids.penalty + self.ad.ids.penalty

    def tables(self) -> Iterator[EmbeddingTable]:
        """Those that gradients train."""
        for name, module in self.named_modules():
            if isinstance(module, EmbeddingTable) and not name.startswith(("effects", "appeal")):
                yield module

    @property
    def sizes(self) -> dict[str, int]:
        tables = {"categories": self.categories, "users": self.viewer.ids.offsets, "ads": self.ad.ids.offsets}
        return {name: len(table.weight) for name, table in tables.items()}

    def grow(self, sizes: dict[str, int]) -> None:
        """Add rows for new tokens."""
        for name, size in sizes.items():
            for table in self._tables_of(name):
                table.grow(size)
        for name, ids in self.ids.items():
            ids.frequency = nn.functional.pad(ids.frequency, (0, sizes[name] - len(ids.frequency)))

    def vacate(self, name: str, rows: Tensor) -> None:
        """Wipe the rows that tokens of this kind have given up."""
        for table in self._tables_of(name):
            table.forget(rows)
        if name in self.ids:
            self.ids[name].frequency[rows] = 0

    @property
    def ids(self) -> dict[str, PlainIds]:
        return {"users": self.viewer.ids, "ads": self.ad.ids}

    def _tables_of(self, name: str) -> list[EmbeddingTable]:
        if name == "categories":
            return [self.categories, self.effects.values, *([self.appeal.terms] if self.appeal else [])]
        tables = [module for module in self.ids[name].modules() if isinstance(module, EmbeddingTable)]
        return [*tables, self.history.keys] if name == "ads" and self.history else tables

    def restore(self, state: dict[str, Tensor]) -> None:
        """Load a state, with however many rows it has."""
        tables = {"categories": "categories", "users": "viewer.ids.offsets", "ads": "ad.ids.offsets"}
        self.grow({name: len(state[f"{table}.weight"]) for name, table in tables.items()})
        self.load_state_dict(state)
