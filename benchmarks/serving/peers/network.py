"""The bare DeepFM that the peers serve: encoded ids in, probabilities out, random weights."""

import statistics
import time
import warnings
from pathlib import Path

import numpy as np

from .servers import scorer

USER_SIZES = (100_000, 2, 8, 20, 50, 300, 1_000, 24, 7, 5, 10)  # The user, their attributes, the context.
AD_SIZES = (10_000, 2_000, 500, 100, 30, 10, 5, 20, 50, 8, 4)  # The ad and its attributes.
SIZES = USER_SIZES + AD_SIZES
WIDTH = 16
HIDDEN = (200, 200, 200)


def build_network(path: Path) -> None:
    """Write the ONNX file: int64 `ids` [ads, 22], each column from 0, to `probabilities` [ads]."""
    import torch
    from torch import nn

    class DeepFM(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.offsets = nn.Buffer(torch.tensor((0, *SIZES[:-1])).cumsum(0))
            self.vectors = nn.Parameter(0.1 * torch.randn(sum(SIZES), WIDTH))
            self.weights = nn.Parameter(0.1 * torch.randn(sum(SIZES)))
            self.mlp = nn.Sequential()
            inputs = len(SIZES) * WIDTH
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

    path.parent.mkdir(parents=True, exist_ok=True)
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.manual_seed(0)
        torch.onnx.export(
            DeepFM().eval(),
            (torch.zeros(2, len(SIZES), dtype=torch.int64),),
            str(path),
            input_names=["ids"],
            output_names=["probabilities"],
            dynamic_axes={"ids": {0: "ads"}, "probabilities": {0: "ads"}},
            dynamo=False,
        )


def random_ids(rng: np.random.Generator, ads: int) -> np.ndarray:
    """One request, [ads, 22]: one user's ids on every row, beside each ad's."""
    ids = rng.integers(SIZES, size=(ads, len(SIZES)))
    ids[:, : len(USER_SIZES)] = ids[0, : len(USER_SIZES)]
    return ids


def network_seconds(path: Path, ads: int, calls: int = 1_000) -> float:
    """Median time of one call to the network in this process, on one thread, with fresh ids each call."""
    score = scorer.load(str(path))
    rng = np.random.default_rng(0)
    seconds = []
    for _ in range(calls):
        ids = random_ids(rng, ads)
        start = time.perf_counter()
        score(ids)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)
