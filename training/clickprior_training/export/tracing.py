"""A function of the network as an ONNX graph.

Torch's exporter takes seconds for a graph. So it is given the weights as inputs, and its result, the *skeleton*, is
kept on disk. A retraining then only puts its own weights in.
"""

import ast
import logging
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from xxhash import xxh3_128_hexdigest

from clickprior import files
from clickprior.jit import CACHES
from clickprior_training.network.backbones.base import Outputs
from clickprior_training.network.network import Network

_PADDED = ("_items", "_weights", "_history", "_recollections")
"""The last axis of these inputs has any length."""
_EDGE = "edge:"
_EXAMPLE_ROWS, _EXAMPLE_WIDTH = 3, 5  # the exporter takes an axis of 0 or 1 for a constant


class Graph(NamedTuple):
    file: str
    function: Callable[..., Outputs | Tensor]
    inputs: dict[str, Tensor]  # an example of each, in the function's order
    outputs: list[str]


def weights_of(network: Network) -> dict[str, Tensor]:
    return {name: tensor.detach() for name, tensor in (*network.named_parameters(), *network.named_buffers())}


def traced(network: Network, graph: Graph, tables: Mapping[str, str], design: str) -> onnx.ModelProto:
    """`tables` gives the name of an input to each weight that stays outside the graph.

    `design` has all that decides what the network computes, other than its weights.
    """
    weights = {name: tensor for name, tensor in weights_of(network).items() if not name.endswith(".squares")}
    examples = {name: _example(tensor, is_padded=name.endswith(_PADDED)) for name, tensor in graph.inputs.items()}
    examples |= {tables.get(name, name): _example(own) if name in tables else own for name, own in weights.items()}
    shapes = {name: tensor.shape for name, tensor in examples.items()}
    key = xxh3_128_hexdigest(_sources() + f"{torch.__version__} {design} {graph.outputs} {shapes}".encode())
    model = _kept(key, lambda: _skeleton(_Function(network, graph, list(weights)), graph, examples, tables))

    read = {name for node in model.graph.node for name in node.input}
    inputs = [given for given in model.graph.input if given.name in read and given.name not in weights]
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    model.graph.initializer.extend(numpy_helper.from_array(weights[n].numpy(), n) for n in weights if n in read)
    return model


def _example(like: Tensor, is_padded: bool = False) -> Tensor:
    shape = [_EXAMPLE_ROWS, *like.shape[1:]]
    if is_padded and shape[-1]:
        shape[-1] = _EXAMPLE_WIDTH
    return like.new_zeros(shape)


@cache
def _sources() -> bytes:
    here = Path(__file__).parent
    return b"".join(path.read_bytes() for path in sorted([*here.glob("*.py"), *here.parent.glob("network/**/*.py")]))


def _kept(key: str, make: Callable[[], onnx.ModelProto]) -> onnx.ModelProto:
    if CACHES is None:
        return make()
    path = CACHES / "graphs" / key
    with suppress(OSError):
        return onnx.load_from_string(path.read_bytes())
    model = make()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        files.replace(path, model.SerializeToString())
    return model


class _Call(nn.Module):
    def __init__(self, network: Network, graph: Graph) -> None:
        super().__init__()
        self.network, self.forward = network, graph.function


class _Function(nn.Module):
    """Of a graph's inputs, and then of the weights with these names."""

    def __init__(self, network: Network, graph: Graph, weight_names: list[str]) -> None:
        super().__init__()
        self.call, self._names = _Call(network, graph), [f"network.{name}" for name in weight_names]

    def forward(self, *inputs: Tensor) -> Outputs | Tensor:
        own, weights = inputs[: -len(self._names)], inputs[-len(self._names) :]
        named = dict(zip(self._names, weights, strict=True))
        found: Outputs | Tensor = torch.func.functional_call(self.call, named, own)
        return found


def _skeleton(
    function: _Function, graph: Graph, examples: dict[str, Tensor], tables: Mapping[str, str]
) -> onnx.ModelProto:
    free = torch.export.Dim.AUTO
    axes = {name: {0: free} if name in graph.inputs or name in tables.values() else {} for name in examples}
    for name in graph.inputs:
        if name.endswith(_PADDED):
            axes[name][examples[name].ndim - 1] = free
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                function.eval(),
                tuple(examples.values()),
                input_names=[_EDGE + name for name in examples],
                output_names=[_EDGE + name for name in graph.outputs],
                dynamic_shapes=(tuple(axes.values()),),
                opset_version=18,
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
    assert program
    model: onnx.ModelProto = program.model_proto
    _name_by_module(model.graph)
    _name_values(model.graph)
    return model


def _name_by_module(graph: onnx.GraphProto) -> None:
    """Each node's name starts with the outermost module that ran it. The exporter's notes go: they have file paths."""
    for node in graph.node:
        notes = {note.key: note.value for note in node.metadata_props}
        scopes = ast.literal_eval(notes.get("pkg.torch.onnx.name_scopes", "[]"))
        modules = [scope.removeprefix("call.network.") for scope in scopes if scope.startswith("call.network.")]
        node.name = f"/{modules[0] if modules else ''}/{node.name}"
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    graph.ClearField("value_info")


def _name_values(graph: onnx.GraphProto) -> None:
    """The exporter has names of its own, such as `view_2`, which inputs and outputs have too."""

    def renamed(name: str) -> str:
        return name.removeprefix(_EDGE) if name.startswith(_EDGE) or not name else f"inner/{name}"

    for node in graph.node:
        node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = renamed(value.name)
