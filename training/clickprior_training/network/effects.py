"""The additive effects that correct the network, in the form in which they are served."""

import torch
from torch import Tensor, nn

from clickprior.features.history import HISTORY_FEATURES
from clickprior.features.inputs import Features
from clickprior.features.numbers import WIDTH
from clickprior_training.network.embedding_table import EmbeddingTable
from clickprior_training.network.inputs import LiveTensors, SideTensors
from clickprior_training.network.memory import read_lists

RANK = 24


class Effects(nn.Module):
    """logit = trust · network + ⟨viewer's vector, ad's vector + pair's vector⟩ + w · counts

    A side's vector is the sum of its values' vectors. The first entry carries the viewer's own effects and the
    second the ad's, each against a one on the other side. The rest is a factorisation of the crosses.
    A field whose value is unknown adds its own term. All of these are fitted in closed form, and by no gradient.
    """

    trust: Tensor
    bases: Tensor
    viewer_numbers: Tensor
    ad_numbers: Tensor
    pair_numbers: Tensor
    viewer_unknown: Tensor
    ad_unknown: Tensor
    viewer_slopes: Tensor
    pair_slopes: Tensor

    def __init__(self, features: Features) -> None:
        super().__init__()
        self.values = EmbeddingTable(RANK)
        self._viewer_side, self._ad_side = features.viewer_side, features.ad_side
        viewer_counts, pair_counts = (
            len(own.priors) * own.width for own in (features.viewer_counts, features.pair_counts)
        )
        shapes = {
            "bases": (2, RANK),
            "viewer_numbers": (len(features.viewer_side.numbers) * WIDTH, RANK),
            "ad_numbers": (len(features.ad_side.numbers) * WIDTH, RANK),
            "pair_numbers": (len(features.pair_side.numbers) * WIDTH, RANK),
            "viewer_unknown": (len(features.embedded_viewer_side.columns), 1),
            "ad_unknown": (len(features.ad_side.columns), 1),
            "viewer_slopes": (viewer_counts + HISTORY_FEATURES, 1),
            "pair_slopes": (pair_counts, 1),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("trust", torch.ones(()))
        self.clear()

    def clear(self) -> None:
        """Leave the network's logit as it is."""
        for buffer in self.buffers():
            buffer.zero_()
        self.trust.fill_(1)
        self.bases[1, 0] = self.bases[0, 1] = 1

    def _side(self, inputs: SideTensors, numbers: Tensor, base: Tensor) -> Tensor:
        vector = base + _sum_of_fields(self.values(inputs.rows[:, 1:]))
        if inputs.items.shape[1]:
            vector = vector + _sum_of_fields(read_lists(self.values, inputs.items, inputs.weights))
        return vector + inputs.numbers @ numbers if len(numbers) else vector

    def viewer(self, inputs: SideTensors, live: LiveTensors, bias: Tensor) -> Tensor:
        """The network's bias is served here, where it is added once for a request."""
        first = torch.eye(1, RANK, device=bias.device)
        vector = self._side(inputs, self.viewer_numbers, self.bases[0] + self.trust * bias * first)
        counts = torch.cat([live.counts, live.history_features.sum(2), inputs.unknown(self._viewer_side)], 1)
        return vector + counts @ (torch.cat([self.viewer_slopes, self.viewer_unknown]) * first)

    def ad(self, inputs: SideTensors, appeal: Tensor | None) -> Tensor:
        second = torch.eye(2, RANK, device=self.bases.device)[1:]
        vector = self._side(inputs, self.ad_numbers, self.bases[1])
        vector = vector + inputs.unknown(self._ad_side) @ (self.ad_unknown * second)
        return vector if appeal is None else vector + appeal * second

    def with_pair(self, ad: Tensor, inputs: SideTensors) -> Tensor:
        """The ad's vector plus the pair's."""
        if inputs.rows.shape[1]:
            ad = ad + _sum_of_fields(self.values(inputs.rows))
        if inputs.items.shape[1]:
            ad = ad + _sum_of_fields(read_lists(self.values, inputs.items, inputs.weights))
        return ad + inputs.numbers @ self.pair_numbers if len(self.pair_numbers) else ad

    def forward(self, logit: Tensor, viewer: Tensor, ad: Tensor, pair_counts: Tensor) -> Tensor:
        """The network's logits [batch], corrected."""
        logit = self.trust * logit + (viewer * ad).sum(1)
        return logit + (pair_counts @ self.pair_slopes).squeeze(1) if len(self.pair_slopes) else logit


def _sum_of_fields(vectors: Tensor) -> Tensor:
    """[batch, fields, RANK] to [batch, RANK]. In ONNX Runtime a product is several times quicker than this sum."""
    if not (fields := int(vectors.shape[1])):
        return vectors.sum(1)
    return vectors.flatten(1) @ torch.eye(RANK, device=vectors.device).repeat(fields, 1)
