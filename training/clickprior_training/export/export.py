"""A learner as the files of a version, checked by loading them as the service does."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from clickprior.arrays import take
from clickprior.errors import ModelError
from clickprior.features.vocabulary import Vocabulary
from clickprior.models.manifest import AD_GRAPH, AD_VECTORS, GRAPH, VIEWER_GRAPH, VOCABULARY
from clickprior.models.model import AD_INPUTS, PAIR_FIELD_INPUTS, PAIR_INPUTS, TABLE, VIEWER_INPUTS, Model
from clickprior_training.config import Config
from clickprior_training.fit.learner import Learner
from clickprior_training.network.backbones.base import Outputs
from clickprior_training.network.embedding_table import EmbeddingTable
from clickprior_training.network.inputs import InputTensors, LiveTensors, SideTensors
from clickprior_training.network.network import Network
from clickprior_training.replay.replay import Window

TOLERANCE = 1e-5
WEIGHTS, CENSUS = "weights.npz", "census.npz"
"""With the tables, all that training needs to go on from a version."""


class _Buffer(NamedTuple):
    """Where a module keeps a tensor."""

    module: nn.Module
    name: str

    def get(self) -> Tensor:
        return self.module.get_buffer(self.name)

    def set(self, tensor: Tensor) -> None:
        setattr(self.module, self.name, tensor)


class _Graph(NamedTuple):
    file: str
    function: Callable[..., Outputs | Tensor]
    inputs: dict[str, Tensor]  # an example of each, in the function's order
    outputs: list[str]


def _tables(network: Network) -> dict[str, _Buffer]:
    """The buffers that grow with the vocabulary, by file name. They stay outside the graphs."""
    tables = {}
    for path, module in network.named_modules():
        if isinstance(module, EmbeddingTable):
            tables[f"{TABLE}{path}.weight.npy"] = _Buffer(module, "weight")
        elif hasattr(module, "frequency"):
            tables[f"{TABLE}{path}.frequency.npy"] = _Buffer(module, "frequency")
    return tables


def _state_key(table_file: str) -> str:
    return table_file.removeprefix(TABLE).removesuffix(".npy")


class _Traced(nn.Module):
    """A function of the network, with the tables as its last inputs."""

    def __init__(self, network: Network, function: Callable[..., Outputs | Tensor]) -> None:
        super().__init__()
        self.network, self._function = network, function

    def forward(self, *inputs: Tensor) -> Outputs | Tensor:
        tables = list(_tables(self.network).values())
        arguments, stand_ins = inputs[: -len(tables)], inputs[-len(tables) :]
        originals = [table.get() for table in tables]
        for table, stand_in in zip(tables, stand_ins, strict=True):
            table.set(stand_in)
        try:
            return self._function(*arguments)
        finally:
            for table, original in zip(tables, originals, strict=True):
                table.set(original)


def _write_graph(folder: Path, network: Network, graph: _Graph) -> None:
    # Traced on the first rows of each table, so that export costs the same at any size. So every index is 0.
    inputs = {name: value * 0 if value.dtype == torch.int64 else value for name, value in graph.inputs.items()}
    tables = {}
    for name, table in _tables(network).items():
        hashed = "crosses" in name  # its indices are worked out in the graph, and may be any of its rows
        tables[name] = (table.get() if hashed else table.get()[:2]).clone()
    axes = {name: {0: f"{name}_rows"} for name in [*inputs, *tables, *graph.outputs]}
    for name, example in inputs.items():
        if name.endswith(("_items", "_weights", "_history", "_recollections")):
            axes[name][example.ndim - 1] = f"{name}_width"
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Traced(network, graph.function).eval(),
            (*inputs.values(), *tables.values()),
            str(folder / graph.file),
            input_names=[*inputs, *tables],
            output_names=graph.outputs,
            dynamic_axes=axes,
            opset_version=18,
            dynamo=False,
        )


def _graphs(network: Network, example: InputTensors) -> list[_Graph]:
    """The two towers, each with its id's gate as a last output, and the graph that joins their outputs."""
    with torch.no_grad():
        viewer_outputs = network.viewer_tower(example.viewer, example.live)
        ad_outputs = network.ad_tower(example.ad)
    # These are the names that stored graphs have for the towers' outputs.
    viewer_names = [f"view_{index}" for index in range(len(viewer_outputs))]
    ad_names = [f"summary_{index}" for index in range(len(ad_outputs))]

    def viewer_graph(*inputs: Tensor) -> Outputs:
        split = len(SideTensors._fields)
        viewer, live = SideTensors(*inputs[:split]), LiveTensors(*inputs[split:])
        return *network.viewer_tower(viewer, live), network.viewer(viewer, network.categories).gate

    def ad_graph(*inputs: Tensor) -> Outputs:
        ad = SideTensors(*inputs)
        return *network.ad_tower(ad), network.ad(ad, network.categories).gate

    def main_graph(owners: Tensor, counts: Tensor, corrections: Tensor, *rest: Tensor) -> Tensor:
        """`owners` [pairs] says which viewer each pair has."""
        split = -len(SideTensors._fields)
        outputs, pair = rest[:split], SideTensors(*rest[split:])
        of_viewers, of_ads = outputs[: len(viewer_names)], outputs[len(viewer_names) :]
        of_owners = tuple(output.index_select(0, owners) for output in of_viewers)
        return torch.sigmoid(network.served_logit(of_owners, of_ads, pair, counts, corrections))

    viewer_inputs = dict(zip(VIEWER_INPUTS, [*example.viewer, *example.live], strict=True))
    ad_inputs = dict(zip(AD_INPUTS, example.ad, strict=True))
    owners = torch.arange(len(example.pair_counts))
    main_inputs = dict(zip(PAIR_INPUTS, [owners, example.pair_counts, example.corrections], strict=True))
    main_inputs.update(zip(viewer_names, viewer_outputs, strict=True))
    main_inputs.update(zip(ad_names, ad_outputs, strict=True))
    main_inputs.update(zip(PAIR_FIELD_INPUTS, example.pair, strict=True))
    return [
        _Graph(VIEWER_GRAPH, viewer_graph, viewer_inputs, [*viewer_names, "user_gate"]),
        _Graph(AD_GRAPH, ad_graph, ad_inputs, [*ad_names, "ad_gate"]),
        _Graph(GRAPH, main_graph, main_inputs, ["probability"]),
    ]


def export(learner: Learner, folder: Path, sample: Window) -> None:
    network, features = learner.network.cpu().eval(), learner.features
    three_rows = take(sample, np.arange(3) % len(sample.rows.time))
    example = InputTensors.of(learner.inputs(three_rows), network.device)
    for graph in _graphs(network, example):
        _write_graph(folder, network, graph)
    np.save(folder / VOCABULARY, features.vocabulary.table)
    if features.spec.blend:
        np.save(folder / AD_VECTORS, features.tastes.ads)
    state: dict[str, Any] = {key: tensor.numpy() for key, tensor in network.state_dict().items()}
    for file in _tables(network):
        np.save(folder / file, state.pop(_state_key(file)))
    np.savez(folder / WEIGHTS, **state)
    learner.census.save(folder / CENSUS)


def request_gap(learner: Learner, model: Model, window: Window) -> float:
    """The most that ONNX differs from torch when every row's ad is shown to the first row's viewer."""
    rows, counts = window.rows, window.readings.counts
    by_ad = learner.features.keys.table["by_ad"][:, None]
    counts = np.where(by_ad, counts, counts[:1])
    readings = window.readings.with_viewers(slice(1))._replace(counts=counts)
    served = model.score(take(rows.viewer, slice(1)), rows.ad, readings, rows.pair, rows.time[:1])

    first = np.zeros(len(rows.time), int)
    repeated_rows = rows._replace(viewer=take(rows.viewer, first), time=rows.time[first])
    repeated_readings = readings.with_viewers(first)
    trained = learner.probabilities(Window(repeated_rows, repeated_readings))
    return float(np.abs(served - trained).max())


def verify(learner: Learner, model: Model, window: Window) -> None:
    """ONNX must equal torch, for a viewer with each ad as `predict` runs it, and for one viewer and many ads."""
    size = len(window.rows.time)
    sample = take(window, np.linspace(0, size - 1, min(size, 512)).astype(int))
    request_gaps = [request_gap(learner, model, take(sample, slice(-ads, None))) for ads in (1, 7, size)]
    served = model.score(sample.rows.viewer, sample.rows.ad, sample.readings, sample.rows.pair, sample.rows.time)
    row_gaps = np.abs(served - learner.probabilities(sample))
    gap = np.max([*request_gaps, *row_gaps])
    if not gap <= TOLERANCE:  # so that NaN fails too
        raise ModelError(f"The exported model differs from the trained one by {gap:.2g}, so nothing was published.")


def resume(model: Model, config: Config, device: str = "cpu") -> Learner:
    """A learner that goes on from a version."""
    learner = Learner(model.manifest.features.model_copy(deep=True), config, device)
    learner.census.restore(model.folder / CENSUS)
    learner.features.vocabulary = Vocabulary(np.array(model.features.vocabulary.table))
    learner.features.tastes = model.features.tastes._replace(ads=np.array(model.features.tastes.ads))
    with np.load(model.folder / WEIGHTS, allow_pickle=False) as rest:
        state = dict(rest)
    state |= {_state_key(file): np.load(model.folder / file) for file in _tables(learner.network)}
    learner.network.restore({name: torch.from_numpy(value) for name, value in state.items()})
    return learner
