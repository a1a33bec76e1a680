"""Rows a second of DeepFM on plain ids, against DeepCTR-Torch and FuxiCTR: the same model, batch and threads."""

import json
import os
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import torch
from benchmarks.environments import python_for

from clickprior.cli import console
from clickprior.features.vocabulary import Vocabulary
from clickprior_training.config import parse_config
from clickprior_training.fit.checkpoints import Cursor
from clickprior_training.fit.fitting import Fitting
from clickprior_training.fit.learner import Learner
from clickprior_training.fit.recipes import quiet_recipe
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.replay.dataset import Dataset

PEERS = Path(__file__).parent / "peers"
BATCH, THREADS = 2048, 1
SMALL_FIELDS = [5000, 2000, 1000, 500, 200, 100, 100, 50, 50, 30, 30, 24, 12, 10, 8, 7, 5, 4, 3, 2]


def ours(ids: np.ndarray, sizes: list[int], labels: np.ndarray, folder: Path) -> float:
    """One pass, with shuffling and vocabulary look-ups, as the peers' time includes their loaders."""
    names = [f"f{field}" for field in range(len(sizes))]
    pl.DataFrame(ids, names).with_columns(y=labels).write_parquet(folder / "log.parquet")
    config = parse_config(
        {
            "log": {"path": str(folder / "log.parquet"), "label": "y"},
            "user": {"id": names[0], "categories": names[2::2]},
            "ad": {"id": names[1], "categories": names[3::2]},
            "split": {"validation": 0.001, "test": 0},
            "model": {"hidden": [200, 200, 200], "cold_start": "plain", "min_count": 1},
            "training": {"batch_size": BATCH},
        }
    )
    dataset = Dataset(config, SortedLog(LogReader(config)))
    dataset.prepare()
    learner = Learner(dataset.features(config)[0], config)
    learner.update_vocabulary(dataset.frequencies, seconds=0)
    # The tables are as large as the peers', and the ids of these rows are spread all over them.
    users, (tokens, rows) = dataset.frequencies["users"].totals()[0], learner.features.vocabulary.entries()
    rows[np.isin(tokens, users)] = 1 + np.random.default_rng(0).permutation(sizes[0])[: len(users)]
    learner.features.vocabulary = Vocabulary.of(tokens.copy(), rows)
    learner.network.grow(learner.network.sizes | {"users": sizes[0] + 1, "ads": sizes[1] + 1})
    fitting = Fitting(learner, dataset, quiet_recipe(len(dataset.train)))
    for rows in (dataset.train[: 3 * BATCH], dataset.train):  # the first warms up
        passing, started = fitting.one_pass(rows, "", fitting.optimiser(), Cursor()), time.perf_counter()
        list(passing)
    return len(rows) / (time.perf_counter() - started)


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])  # or our batches would be made on another core
    torch.set_num_threads(THREADS)
    python, random, table = python_for("training-peers", PEERS / "requirements.txt"), np.random.default_rng(0), []
    for users, ads, rows in ((180_000, 10_000, 300_000), (4_900_000, 100_000, 60_000)):
        sizes = [users, ads, *SMALL_FIELDS]
        ids, labels = random.integers(sizes, size=(rows, len(sizes)), dtype=np.int32), (random.random(rows) < 0.1) * 1
        with TemporaryDirectory() as folder:
            np.savez(data := Path(folder, "data.npz"), ids=ids, sizes=sizes, labels=labels)
            rates = {"clickprior": ours(ids, sizes, labels, Path(folder))}
            for name, script, *options in (
                ("DeepCTR-Torch", "run_deepctr.py"),
                ("FuxiCTR", "run_fuxictr.py"),
                ("DeepCTR-Torch, patched to sparse gradients", "run_deepctr.py", "--sparse"),
            ):
                options += ["--batch-size", str(BATCH), "--threads", str(THREADS)]
                output = subprocess.check_output([python, PEERS / script, data, *options], cwd=folder)
                rates[name] = json.loads(output.splitlines()[-1])["rows_per_second"]
        table += [
            [f"{sum(sizes):,}", name, f"{rate:,.0f}", f"{rates['clickprior'] / rate:.1f}×"]
            for name, rate in rates.items()
        ]
    console.table(["Ids", "Library", "Rows a second", "clickprior over it"], table)


if __name__ == "__main__":
    main()
