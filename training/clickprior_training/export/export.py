"""A learner as the files of a version, checked by loading them as the service does."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clickprior.arrays import take
from clickprior.counts.counting import Readings
from clickprior.errors import ModelError
from clickprior.features.inputs import LiveInputs, SideInputs
from clickprior.features.vocabulary import Vocabulary
from clickprior.models.manifest import AD_GRAPH, GRAPH, VIEWER_GRAPH, VOCABULARY
from clickprior.models.model import AD_INPUTS, PAIR_INPUTS, TABLE, VIEWER_INPUTS, Model
from clickprior_training.config import Config
from clickprior_training.fit.learner import Learner
from clickprior_training.network.network import Network
from clickprior_training.network.table import Table
from clickprior_training.replay.replay import Window

TOLERANCE = 1e-5
WEIGHTS = "weights.npz"
"""With the tables, all that training needs to go on from a version."""


def _tables(network: Network) -> dict[str, tuple[nn.Module, str]]:
    """The buffers that grow with the vocabulary, by file name. They stay outside the graphs."""
    found: dict[str, tuple[nn.Module, str]] = {}
    for path, module in network.named_modules():
        name = "weight" if isinstance(module, Table) else "frequency" if hasattr(module, "frequency") else None
        if name:
            found[f"{TABLE}{path}.{name}.npy"] = module, name
    return found


class _Traced(nn.Module):
    """A function of the network, with the tables as its last inputs."""

    def __init__(self, network: Network, function: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self._function = network, function

    def forward(self, *inputs: Tensor) -> Any:
        tables = list(_tables(self.network).values())
        own = [getattr(module, name) for module, name in tables]
        for (module, name), given in zip(tables, inputs[-len(tables) :], strict=True):
            setattr(module, name, given)
        try:
            return self._function(*inputs[: -len(tables)])
        finally:
            for (module, name), kept in zip(tables, own, strict=True):
                setattr(module, name, kept)


def _write_graph(
    path: Path, network: Network, function: Callable[..., Any], inputs: dict[str, Tensor], outputs: Sequence[str]
) -> None:
    # Traced on stand-ins for the tables, so that export costs the same at any size.
    inputs = {name: value * 0 if value.dtype == torch.int64 else value for name, value in inputs.items()}
    tables = {
        name: getattr(*place)[: None if "crosses" in name else 2].clone() for name, place in _tables(network).items()
    }
    axes = {name: {0: f"{name}_rows"} for name in [*inputs, *tables, *outputs]}
    for name in inputs:
        if name.endswith(("_items", "_weights", "_history", "_recollections")):
            axes[name][inputs[name].ndim - 1] = f"{name}_width"
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Traced(network, function).eval(),
            (*inputs.values(), *tables.values()),
            str(path),
            input_names=[*inputs, *tables],
            output_names=list(outputs),
            dynamic_axes=axes,
            opset_version=18,
            dynamo=False,
        )


def export(learner: Learner, folder: Path, sample: Window) -> None:
    network, features = learner.network.cpu().eval(), learner.features
    rows, readings = take(sample, np.arange(3) % len(sample.rows.time))
    inputs: Any = network.tensors(features.inputs(rows.viewer, rows.ad, readings))
    with torch.no_grad():
        view, summary = network.viewer_tower(inputs.viewer, inputs.live), network.ad_tower(inputs.ad)
    view_names, summary_names = (
        [f"{name}_{n}" for n in range(len(own))] for name, own in (("view", view), ("summary", summary))
    )

    def viewer_graph(*given: Any) -> tuple[Tensor, ...]:
        viewer = SideInputs(*given[:4])
        return *network.viewer_tower(viewer, LiveInputs(*given[4:])), network.viewer(viewer, network.categories)[1]

    def ad_graph(*ad: Any) -> tuple[Tensor, ...]:
        return *network.ad_tower(SideInputs(*ad)), network.ad(SideInputs(*ad), network.categories)[1]

    def main_graph(owners: Tensor, pair_counts: Tensor, *shares: Tensor) -> Tensor:
        views = tuple(part.index_select(0, owners) for part in shares[: len(view)])
        return network.calibrate(network.logit(views, shares[len(view) :], pair_counts))

    graphs: list[tuple[str, Callable[..., Any], list[str], list[Tensor], list[str]]] = [
        (VIEWER_GRAPH, viewer_graph, VIEWER_INPUTS, [*inputs.viewer, *inputs.live], [*view_names, "user_gate"]),
        (AD_GRAPH, ad_graph, AD_INPUTS, inputs.ad, [*summary_names, "ad_gate"]),
        (
            GRAPH,
            main_graph,
            [*PAIR_INPUTS, *view_names, *summary_names],
            [torch.arange(3), inputs.pair_counts, *view, *summary],
            ["probability"],
        ),
    ]
    for name, function, names, given, outputs in graphs:
        _write_graph(folder / name, network, function, dict(zip(names, given, strict=True)), outputs)
    np.save(folder / VOCABULARY, features.vocabulary.table)
    tables = _tables(network)
    for name, place in tables.items():
        np.save(folder / name, getattr(*place).numpy())
    rest: Any = {k: v.numpy() for k, v in network.state_dict().items() if f"{TABLE}{k}.npy" not in tables}
    np.savez(folder / WEIGHTS, **rest)


def request_gap(learner: Learner, model: Model, window: Window) -> float:
    """The most that ONNX differs from torch when every row's ad is shown to the first row's viewer."""
    (rows, (counts, history, history_counts)), first = window, np.zeros(len(window.rows.time), int)
    by_ad = learner.features.keys.table["by_ad"][:, None]
    readings = Readings(np.where(by_ad, counts, counts[:1]), history[:1], history_counts[:1])
    served = model.score(take(rows.viewer, slice(1)), rows.ad, readings)
    repeated = readings._replace(history=history[first], history_counts=history_counts[first])
    trained = learner.probabilities(Window(rows._replace(viewer=take(rows.viewer, first)), repeated))
    return float(np.abs(served - trained).max())


def verify(learner: Learner, model: Model, window: Window) -> None:
    """ONNX must equal torch, for a viewer with each ad as `predict` runs it, and for one viewer and many ads."""
    size = len(window.rows.time)
    rows, readings = sample = take(window, np.linspace(0, size - 1, min(size, 512)).astype(int))
    gaps = [request_gap(learner, model, take(sample, np.arange(len(rows.time))[-ads:])) for ads in (1, 7, size)]
    served = model.score(rows.viewer, rows.ad, readings)
    if not (gap := np.max([*gaps, *np.abs(served - learner.probabilities(sample))])) <= TOLERANCE:
        raise ModelError(f"The exported model differs from the trained one by {gap:.2g}, so nothing was published.")


def resume(model: Model, config: Config, device: str = "cpu") -> Learner:
    """A learner that goes on from a version."""
    learner = Learner(model.manifest.features, config, device)
    learner.features.vocabulary = Vocabulary(np.array(model.features.vocabulary.table))
    with np.load(model.folder / WEIGHTS, allow_pickle=False) as rest:
        state = dict(rest)
    state |= {name[len(TABLE) : -4]: np.load(model.folder / name) for name in _tables(learner.network)}
    learner.network.restore({name: torch.from_numpy(value) for name, value in state.items()})
    return learner
