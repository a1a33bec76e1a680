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
    if not (layers := _hidden_layers(onnx.load_from_string(originals[GRAPH]).graph)):
        return "int8 is off: this backbone has no hidden layers."
    feeds = _feeds(exact, batches[:16])
    logging.disable(logging.WARNING)
    try:
        # Scales are fixed here, so that no ad's score depends on the others in its batch. Seven bits of
        # weight cannot overflow on any processor, so that every machine gives the same scores.
        quantization.quantize_static(
            folder / GRAPH,
            folder / GRAPH,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            quantization.QuantFormat.QOperator,
            op_types_to_quantize=["Gemm", "Relu", "Add", "MatMul", "Gather"],
            nodes_to_quantize=layers,
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"ForceQuantizeNoInputCheck": True},
        )
    finally:
        logging.disable(logging.NOTSET)
    _narrow_ad_outputs(folder)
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


def _hidden_layers(graph: onnx.GraphProto) -> list[str]:
    """The backbone's layers, and the sum over the sides that leads into the first."""
    makers = {output: node for node in graph.node for output in node.output}

    def terms(value: str) -> Iterator[str]:
        if (node := makers.get(value)) and node.op_type in ("Add", "MatMul", "Gather"):
            yield node.name
            for term in node.input if node.op_type == "Add" else ():
                yield from terms(term)

    layers = [node for node in graph.node if node.name.startswith("/backbone/") and node.op_type in ("Gemm", "Relu")]
    sums = [name for node in layers if node.op_type == "Relu" for name in terms(node.input[0])]
    return [*(node.name for node in layers), *sums]


def _narrow_ad_outputs(folder: Path) -> None:
    """Where the main graph only quantises one of an ad's outputs, the ad graph does so instead.

    A worker then keeps a quarter of the bytes for each ad, and waits that much less for memory.
    """
    main, ad = onnx.load(folder / GRAPH), onnx.load(folder / AD_GRAPH)
    for output in ad.graph.output:
        readers = [node for node in main.graph.node if output.name in node.input]
        if [node.op_type for node in readers] == ["QuantizeLinear"]:
            main.graph.node.remove(node := readers[0])
            ad.graph.node.append(node)
            ad.graph.initializer.extend(tensor for tensor in main.graph.initializer if tensor.name in node.input)
            for value in [output, *(given for given in main.graph.input if given.name == output.name)]:
                value.name, value.type.tensor_type.elem_type = node.output[0], onnx.TensorProto.UINT8
    onnx.save(main, folder / GRAPH)
    onnx.save(ad, folder / AD_GRAPH)


def _feeds(model: Model, batches: list[Window]) -> Iterator[dict[str, Any]]:
    for rows, readings in batches:
        yield model.graph.feeds(model.inputs(rows.viewer, rows.ad, readings, rows.pair, rows.time))
