"""How long clickprior takes to reach the final AUC of FuxiCTR's DeepFM, on Frappe.

clickprior's steps shrink towards the end of its last pass, so a shorter training is a run of its own. It gets its
defaults, and then ever more passes until its validation AUC is FuxiCTR's. Each clock starts with the rows read.
"""

import json
import time
from typing import NamedTuple

import numpy as np
import torch
from benchmarks import sets
from benchmarks.accuracy.run import laid_out, open_dataset, run_peer
from sklearn.metrics import roc_auc_score

from clickprior.cli import console
from clickprior_training.evaluate import evaluation
from clickprior_training.fit.choosing import fit
from clickprior_training.fit.devices import use_device
from clickprior_training.replay.dataset import Dataset

EPOCHS = (2, 3, 4, 6, 8, 12)


class Run(NamedTuple):
    validation_auc: float
    test_auc: float
    cpu_seconds: float
    wall_seconds: float


def mean(runs: list[Run]) -> Run:
    return Run(*np.mean(runs, axis=0))


def timed(opened: Dataset, max_epochs: int | None, seed: int) -> Run:
    config = opened.config.changed({"training": {"max_epochs": max_epochs, "seed": seed}})
    cpu, wall = time.process_time(), time.perf_counter()
    dataset = Dataset(config, opened.log)
    learner = fit(dataset, config).learner
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    window, test = dataset.validation_window, evaluation.held_out(learner, dataset)
    validation_auc = roc_auc_score(window.rows.label, learner.placed_probabilities(window))
    return Run(validation_auc, roc_auc_score(test.label, test.probability), cpu, wall)


def main() -> None:
    parser = sets.parser(__doc__)
    parser.add_argument("--retime", action="store_true", help="time FuxiCTR again, although its timing is saved")
    options = parser.parse_args()
    use_device("cpu")
    for name, path in sets.configs(options.sets).items():
        dataset = open_dataset(path)
        timing = laid_out(name, dataset) / "fuxictr_timing.json"
        if options.retime or not timing.exists():
            run_peer(timing.parent, "time_fuxictr.py")
        saved = json.loads(timing.read_text())
        torch.set_num_threads(saved["threads"])
        peer = mean([Run(**run) for run in saved["runs"]])
        runs = {"FuxiCTR DeepFM": peer}
        timed(dataset, max_epochs=1, seed=0)  # compiles the kernels
        for epochs in (None, *EPOCHS):
            ours = mean([timed(dataset, epochs, seed) for seed in range(len(saved["runs"]))])
            runs[f"clickprior, max_epochs = {epochs}" if epochs else "clickprior"] = ours
            if epochs and ours.validation_auc >= peer.validation_auc:
                break
        rows = [
            [
                label,
                *(f"{auc:.4f}" for auc in (run.validation_auc, run.test_auc)),
                *(f"{seconds:.1f}" for seconds in (run.cpu_seconds, run.wall_seconds)),
                f"{run.cpu_seconds / peer.cpu_seconds:.2f}",
            ]
            for label, run in runs.items()
        ]
        console.table([name, "Validation AUC", "Test AUC", "CPU seconds", "Wall seconds", "CPU over FuxiCTR's"], rows)


if __name__ == "__main__":
    main()
