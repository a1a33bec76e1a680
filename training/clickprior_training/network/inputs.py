"""The network's inputs: the records of `clickprior.features.inputs`, field for field, as tensors."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from clickprior.arrays import Array
from clickprior.attributes.fields import Side
from clickprior.features.inputs import Inputs
from clickprior.features.numbers import WIDTH


class SideTensors(NamedTuple):
    """The viewer's, the ad's or the pair's attributes.

    rows     [batch, 1 + categories]       the table rows of the id, which the pair lacks, then of each category
    items    [batch, lists, longest list]  the table rows of each list's items
    weights  [batch, lists, longest list]  of those items, and 0 for padding
    numbers  [batch, numbers × WIDTH]      each number's weights on its anchors
    vectors  [batch, their sizes + vectors]  end to end, and then a flag for each that is missing
    words    [batch, most words]           a number for each word of the texts, to match the other side's
    """

    rows: Tensor
    items: Tensor
    weights: Tensor
    numbers: Tensor
    vectors: Tensor
    words: Tensor

    def unknown(self, side: Side) -> Tensor:
        """[batch, columns]: 1 where the value is missing, or has no table row."""
        flags = [(self.rows == 0).float()]
        if self.numbers.shape[1]:
            flags.append(self.numbers[:, WIDTH - 1 :: WIDTH])
        if self.items.shape[1]:
            flags.append((self.items.sum(2) == 0).float())
        if side.vectors:
            flags.append(self.vectors[:, -len(side.vectors) :])
        return torch.cat(flags, 1)


class LiveTensors(NamedTuple):
    """The viewer's inputs that change with every event.

    counts            [batch, keys without an ad column × width]
    history           [batch, ads]                    the table rows of the user's recent ads
    history_features  [batch, HISTORY_FEATURES, ads]  what the user did with each
    """

    counts: Tensor
    history: Tensor
    history_features: Tensor


class InputTensors(NamedTuple):
    """A viewer with each ad. `pair_counts` is [batch, keys with an ad column × width]."""

    viewer: SideTensors
    live: LiveTensors
    ad: SideTensors
    pair: SideTensors
    pair_counts: Tensor
    corrections: Tensor  # [batch, CORRECTION]

    @classmethod
    def of(cls, inputs: Inputs, device: torch.device) -> Self:
        def tensors(arrays: Iterable[Array]) -> list[Tensor]:
            return [torch.from_numpy(array).to(device) for array in arrays]

        return cls(
            viewer=SideTensors(*tensors(inputs.viewer)),
            live=LiveTensors(*tensors(inputs.live)),
            ad=SideTensors(*tensors(inputs.ad)),
            pair=SideTensors(*tensors(inputs.pair)),
            pair_counts=torch.from_numpy(inputs.pair_counts.dictionaries).to(device),
            corrections=torch.from_numpy(inputs.pair_counts.corrections).to(device),
        )
