"""Hidden layers in 8-bit integers, kept only where validation rows show that it costs next to nothing."""

import logging
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

from clickprior.arrays import take
from clickprior.models.manifest import AD_GRAPH, GRAPH, VIEWER_GRAPH, Manifest
from clickprior.models.model import Model
from clickprior_training.evaluate.evaluation import Slice, measure, predictions_of
from clickprior_training.export.exact_sums import widen_padded_sums
from clickprior_training.replay.replay import Window

AUC_COST, CALIBRATION_COST = 0.0005, 0.005
PROOF_ROWS, BATCH_ROWS = 50_000, 1024


def quantise(manifest: Manifest, folder: Path, validation: Window) -> str:
    """Replace the folder's graphs if the proof passes, and say what was found."""
    size = len(validation.rows.time)
    order = np.random.default_rng(0).permutation(size)[:PROOF_ROWS]
    batches = [take(validation, rows) for rows in np.array_split(order, 1 + len(order) // BATCH_ROWS)]

    def measured(model: Model) -> Slice:
        scores = [model.score(rows.viewer, rows.ad, readings, rows.pair, rows.time) for rows, readings in batches]
        return measure(predictions_of(take(validation.rows, order), np.concatenate(scores)))

    exact = Model("exact", manifest, folder)
    originals = {name: (folder / name).read_bytes() for name in (GRAPH, AD_GRAPH, VIEWER_GRAPH)}
    main = onnx.load_from_string(originals[GRAPH]).graph
    if not (layers := _hidden_layers(main)):
        return "int8 is off: this backbone has no hidden layers."
    some = batches[:16]
    _quantise_graph(folder / GRAPH, layers + _leading_sums(main), _feeds(exact, some))
    ad_layers = _hidden_layers(onnx.load(folder / AD_GRAPH).graph)  # which it runs for the mean viewer
    _quantise_graph(folder / AD_GRAPH, ad_layers, (exact.ad_graph.feeds(exact.features.ad(w.rows.ad)) for w in some))
    for tower in (AD_GRAPH, VIEWER_GRAPH):
        _narrow_outputs(folder, tower)
    for name in originals:
        widen_padded_sums(folder / name)
    before, after = measured(exact), measured(Model("int8", manifest, folder))
    kept, effect = False, "the validation rows have one class, and so prove nothing"
    if before.auc and after.auc and before.calibration and after.calibration:
        cost, shift = before.auc - after.auc, after.calibration / before.calibration - 1
        kept = cost < AUC_COST and abs(shift) < CALIBRATION_COST
        effect = f"on validation rows it changes AUC by {-cost:+.5f} and the mean score by {shift:+.2%}"
    for name, content in {} if kept else originals.items():
        (folder / name).write_bytes(content)
    return f"int8 is {'on' if kept else 'off'}: {effect}."


def _quantise_graph(path: Path, nodes: list[str], feeds: Iterator[dict[str, Any]]) -> None:
    logging.disable(logging.WARNING)
    try:
        # Scales are fixed here, so that no ad's score depends on the others in its batch. Seven bits of
        # weight cannot overflow on any processor, so that every machine gives the same scores.
        quantization.quantize_static(
            path,
            path,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            quantization.QuantFormat.QOperator,
            op_types_to_quantize=["Gemm", "Relu", "Add", "MatMul", "Gather"],
            nodes_to_quantize=nodes,
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"ForceQuantizeNoInputCheck": True},
        )
    finally:
        logging.disable(logging.NOTSET)


def _hidden_layers(graph: onnx.GraphProto) -> list[str]:
    return [node.name for node in graph.node if node.name.startswith("/backbone/") and node.op_type in ("Gemm", "Relu")]


def _leading_sums(graph: onnx.GraphProto) -> list[str]:
    """The sum over the sides that leads into the first hidden layer."""
    makers = {output: node for node in graph.node for output in node.output}

    def terms(value: str) -> Iterator[str]:
        if (node := makers.get(value)) and node.op_type in ("Add", "Gemm", "MatMul", "Gather"):
            yield node.name
            for term in node.input if node.op_type == "Add" else ():
                yield from terms(term)

    layers = _hidden_layers(graph)
    activations = [node for node in graph.node if node.name in layers and node.op_type == "Relu"]
    return [name for node in activations for name in terms(node.input[0])]


def _narrow_outputs(folder: Path, tower_file: str) -> None:
    """Where the main graph only quantises one of a tower's outputs, the tower does so instead.

    A worker then keeps a quarter of the bytes for each ad, and waits that much less for memory.
    """
    main, tower = onnx.load(folder / GRAPH), onnx.load(folder / tower_file)
    for output in tower.graph.output:
        _quantise_before_gathering(main.graph, output.name)
        readers = _readers(main.graph, output.name)
        if [node.op_type for node in readers] == ["QuantizeLinear"]:
            main.graph.node.remove(node := readers[0])
            tower.graph.node.append(node)
            tower.graph.initializer.extend(tensor for tensor in main.graph.initializer if tensor.name in node.input)
            for value in [output, *(given for given in main.graph.input if given.name == output.name)]:
                value.name, value.type.tensor_type.elem_type = node.output[0], onnx.TensorProto.UINT8
    onnx.save(main, folder / GRAPH)
    onnx.save(tower, folder / tower_file)


def _quantise_before_gathering(graph: onnx.GraphProto, value: str) -> None:
    """A viewer's output is then quantised once, and not for each of its ads."""
    gathers = _readers(graph, value)
    if [node.op_type for node in gathers] != ["Gather"]:
        return
    quantisers = _readers(graph, gathers[0].output[0])
    if [node.op_type for node in quantisers] == ["QuantizeLinear"]:
        gather, quantiser, narrow = gathers[0], quantisers[0], f"{value}_quantized"
        gather.input[0], gather.output[0] = narrow, quantiser.output[0]
        quantiser.input[0], quantiser.output[0] = value, narrow


def _readers(graph: onnx.GraphProto, value: str) -> list[onnx.NodeProto]:
    return [node for node in graph.node if value in node.input]


def _feeds(model: Model, batches: list[Window]) -> Iterator[dict[str, Any]]:
    for rows, readings in batches:
        yield model.graph.feeds(model.inputs(rows.viewer, rows.ad, readings, rows.pair, rows.time))
