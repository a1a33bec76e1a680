"""Hidden layers in 8-bit integers, kept only where validation rows show that it costs next to nothing."""

import logging
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

from clickprior.core.arrays import take
from clickprior.models.manifest import GRAPH, Manifest
from clickprior.models.model import Model
from clickprior_training.evaluation import Slice, measure, outcomes_of
from clickprior_training.replay import Window

AUC_COST, CALIBRATION_COST = 0.0005, 0.005
PROOF_ROWS, BATCH_ROWS = 50_000, 1024


def quantise(manifest: Manifest, folder: Path, validation: Window) -> str:
    """Replace the folder's main graph if the proof passes, and say what was found."""
    size = len(validation.rows.time)
    order = np.random.default_rng(0).permutation(size)[:PROOF_ROWS]
    batches = [take(validation, rows) for rows in np.array_split(order, 1 + len(order) // BATCH_ROWS)]

    def measured(model: Model) -> Slice:
        scores = [model.score(rows.viewer, rows.ad, readings) for rows, readings in batches]
        return measure(outcomes_of(take(validation.rows, order), np.concatenate(scores)))

    exact, original = Model("exact", manifest, folder), (folder / GRAPH).read_bytes()
    graph = onnx.load_from_string(original).graph
    layers = [
        node.name for node in graph.node if node.name.startswith("/backbone/") and node.op_type in ("Gemm", "Relu")
    ]
    if not layers:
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
            op_types_to_quantize=["Gemm", "Relu"],
            nodes_to_quantize=layers,
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    finally:
        logging.disable(logging.NOTSET)
    before, after = measured(exact), measured(Model("int8", manifest, folder))
    if not (before.auc and after.auc and before.calibration and after.calibration):
        (folder / GRAPH).write_bytes(original)
        return "int8 is off: the validation rows have one class, and so prove nothing."
    cost, shift = before.auc - after.auc, after.calibration / before.calibration - 1
    if not (kept := cost < AUC_COST and abs(shift) < CALIBRATION_COST):
        (folder / GRAPH).write_bytes(original)
    effect = f"on validation rows it changes AUC by {-cost:+.5f} and the mean score by {shift:+.2%}"
    return f"int8 is {'on' if kept else 'off'}: {effect}."


def _feeds(model: Model, batches: list[Window]) -> Iterator[dict[str, Any]]:
    for rows, readings in batches:
        inputs = model.inputs(rows.viewer, model.summarise(rows.ad), readings, np.arange(len(rows.time)))
        yield model.graph.feeds(inputs)
