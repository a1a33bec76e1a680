"""The DeepFM that the peers serve: encoded ids in, probabilities out, random weights."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from benchmarks.serving import world

USER_SIZES = (100_000, 2, 8, 20, 50, 300, 1_000, 24, 7, 5, 10)  # The user, their attributes, the context.
AD_SIZES = (10_000, 2_000, 500, 100, 30, 10, 5, 20, 50, 8, 4)  # The ad and its attributes.
SIZES = USER_SIZES + AD_SIZES
WIDTH, HIDDEN = world.SIZE["embedding_size"], world.SIZE["hidden"]
ADS = 100
PRECISIONS = ("float32", "int8")


def network(precision: str, sizes: Sequence[int] = SIZES) -> Path:
    """An ONNX file: int64 `ids` [ads, fields], each column from 0, to `probabilities` [ads]."""

    def build(folder: Path) -> None:
        _export(folder / "float32.onnx", sizes)
        _quantise(folder / "float32.onnx", folder / "int8.onnx", sizes)

    return world.kept(f"peers/network-{len(sizes)}-{sum(sizes)}", build) / f"{precision}.onnx"


def random_ids(random: np.random.Generator) -> np.ndarray:
    """One request, [ads, 22]: one user's ids on every row, beside each ad's."""
    ids = random.integers(SIZES, size=(ADS, len(SIZES)))
    ids[:, : len(USER_SIZES)] = ids[0, : len(USER_SIZES)]
    return ids


def _export(path: Path, sizes: Sequence[int]) -> None:
    import torch
    from torch import nn

    class DeepFM(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.offsets = nn.Buffer(torch.tensor((0, *sizes[:-1])).cumsum(0))
            self.vectors = nn.Parameter(0.1 * torch.randn(sum(sizes), WIDTH))
            self.weights = nn.Parameter(0.1 * torch.randn(sum(sizes)))
            self.mlp = nn.Sequential()
            inputs = len(sizes) * WIDTH
            for outputs in HIDDEN:
                self.mlp.extend([nn.Linear(inputs, outputs), nn.ReLU()])
                inputs = outputs
            self.mlp.append(nn.Linear(inputs, 1))

        def forward(self, ids: torch.Tensor) -> torch.Tensor:
            rows = ids + self.offsets
            vectors = self.vectors[rows]
            total, flat = vectors.sum(1), vectors.flatten(1)
            pairs = 0.5 * ((total * total).sum(1) - (flat * flat).sum(1))
            return torch.sigmoid(self.weights[rows].sum(1) + pairs + self.mlp(flat).squeeze(1))

    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.manual_seed(0)
        torch.onnx.export(
            DeepFM().eval(),
            (torch.zeros(2, len(sizes), dtype=torch.int64),),
            str(path),
            input_names=["ids"],
            output_names=["probabilities"],
            dynamic_axes={"ids": {0: "ads"}, "probabilities": {0: "ads"}},
            dynamo=False,
        )


def _quantise(source: Path, target: Path, sizes: Sequence[int]) -> None:
    """The hidden layers, with the settings that clickprior's own export has."""
    import onnx
    from onnxruntime import quantization

    layers = [node.name for node in onnx.load(source).graph.node if node.op_type in ("Gemm", "Relu")]
    feeds = iter([{"ids": np.random.default_rng(0).integers(sizes, size=(4096, len(sizes)))}])
    logging.disable(logging.WARNING)  # it advises a step that this graph does not need
    quantization.quantize_static(
        source,
        target,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        quantization.QuantFormat.QOperator,
        op_types_to_quantize=["Gemm", "Relu"],
        nodes_to_quantize=layers,
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    logging.disable(logging.NOTSET)
