"""What the training peers share: the command line, the model's size, the optimiser and the clock."""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata

import numpy as np
import torch

WIDTH = 16
HIDDEN = (200, 200, 200)
WARM_UP_BATCHES = 3


@dataclass(frozen=True)
class Job:
    ids: np.ndarray
    sizes: list[int]
    labels: np.ndarray
    batch_size: int
    sparse: bool

    @property
    def fields(self) -> list[str]:
        return [f"field_{column}" for column in range(len(self.sizes))]


def read_job(*, allow_sparse: bool = False) -> Job:
    """Read the command line and the data, and set torch's thread count."""
    parser = argparse.ArgumentParser()
    parser.add_argument("data", help="an .npz file with ids [rows, fields], sizes [fields] and labels [rows]")
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.set_defaults(sparse=False)
    if allow_sparse:
        parser.add_argument("--sparse", action="store_true", help="patch in sparse gradients (undocumented)")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    with np.load(arguments.data) as data:
        ids, sizes, labels = data["ids"], data["sizes"].tolist(), data["labels"]
    return Job(ids, sizes, labels, arguments.batch_size, arguments.sparse)


def optimiser(model: torch.nn.Module, job: Job) -> torch.optim.Optimizer:
    """Adagrad. On dense gradients, torch's fused kernel is many times quicker than its default."""
    if not job.sparse:
        return torch.optim.Adagrad(model.parameters(), fused=True)
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding):
            module.sparse = True
    return torch.optim.Adagrad(model.parameters())


def report(job: Job, prepare: Callable[[int], Callable[[], object]], package: str, setup: str) -> None:
    """Warm up, time one pass and print the result. `prepare(n)` returns a pass over the first n rows."""
    prepare(WARM_UP_BATCHES * job.batch_size)()
    one_pass = prepare(len(job.labels))
    start = time.perf_counter()
    one_pass()
    rate = len(job.labels) / (time.perf_counter() - start)
    print(json.dumps({"rows_per_second": rate, "version": metadata.version(package), "setup": setup}))
