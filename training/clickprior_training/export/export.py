"""A learner as the files of a version, checked by loading them as the service does."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from clickprior.arrays import take
from clickprior.errors import ModelError
from clickprior.features.vocabulary import Vocabulary
from clickprior.models.manifest import AD_GRAPH, AD_VECTORS, GRAPH, VIEWER_GRAPH, VOCABULARY
from clickprior.models.model import AD_INPUTS, PAIR_FIELD_INPUTS, PAIR_INPUTS, TABLE, VIEWER_INPUTS, Model
from clickprior_training.config import Config
from clickprior_training.export.tracing import Graph, traced
from clickprior_training.fit.learner import Learner
from clickprior_training.network.backbones.base import Outputs
from clickprior_training.network.embedding_table import EmbeddingTable
from clickprior_training.network.inputs import InputTensors, LiveTensors, SideTensors
from clickprior_training.network.network import Network
from clickprior_training.replay.replay import Window

TOLERANCE = 1e-5
WEIGHTS, CENSUS = "weights.npz", "census.npz"
"""With the tables, all that training needs to go on from a version."""


def _tables(network: Network) -> dict[str, str]:
    """The buffers that grow with the vocabulary, each with the name of its file. They stay outside the graphs."""
    names = [f"{path}.weight" for path, module in network.named_modules() if isinstance(module, EmbeddingTable)]
    names += [f"{path}.frequency" for path, module in network.named_modules() if hasattr(module, "frequency")]
    return {name: f"{TABLE}{name}.npy" for name in names}


def _design(learner: Learner) -> str:
    spec, model = learner.features.spec, learner.config.model
    trusts = [ids.trust for ids in learner.network.ids.values()]
    return f"{model.name} {model.cold_start} {trusts} {spec.fields.model_dump_json()} {spec.calendar.parts}"


def _graphs(network: Network, example: InputTensors) -> list[Graph]:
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
        Graph(VIEWER_GRAPH, viewer_graph, viewer_inputs, [*viewer_names, "user_gate"]),
        Graph(AD_GRAPH, ad_graph, ad_inputs, [*ad_names, "ad_gate"]),
        Graph(GRAPH, main_graph, main_inputs, ["probability"]),
    ]


def export(learner: Learner, folder: Path, sample: Window) -> None:
    network, features = learner.network.cpu().eval(), learner.features
    three_rows = take(sample, np.arange(3) % len(sample.rows.time))
    example = InputTensors.of(learner.inputs(three_rows), network.device)
    for graph in _graphs(network, example):
        onnx.save(traced(network, graph, _tables(network), _design(learner)), folder / graph.file)
    np.save(folder / VOCABULARY, features.vocabulary.table)
    if features.spec.blend:
        np.save(folder / AD_VECTORS, features.tastes.ads)
    state: dict[str, Any] = {key: tensor.numpy() for key, tensor in network.state_dict().items()}
    for name, file in _tables(network).items():
        np.save(folder / file, state.pop(name))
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
    state |= {name: np.load(model.folder / file) for name, file in _tables(learner.network).items()}
    learner.network.restore({name: torch.from_numpy(value) for name, value in state.items()})
    return learner
