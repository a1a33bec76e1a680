"""Every backbone on Frappe, with the default recipe, against the test AUC on the BARS leaderboard."""

import argparse
import time
from pathlib import Path
from typing import get_args

import numpy as np
from benchmarks.accuracy.run import SEEDS, open_dataset, predictions

from clickprior.cli import console
from clickprior_training.config import BackboneName
from clickprior_training.evaluate import evaluation
from clickprior_training.fit.devices import use_device

PUBLISHED = {
    "lr": 0.9356,
    "fm": 0.9671,
    "afm": 0.9697,
    "ffm": 0.9786,
    "nfm": 0.9804,
    "wide_deep": 0.9841,
    "deepfm": 0.9842,
    "dcn_v2": 0.9845,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="Frappe's")
    parser.add_argument("--backbones", nargs="+", choices=get_args(BackboneName), default=get_args(BackboneName))
    parser.add_argument("--seeds", type=int, default=SEEDS)
    options = parser.parse_args()
    use_device("cpu")
    dataset, rows = open_dataset(options.config), []
    dataset.prepare()
    for name in options.backbones:
        config, started = dataset.config.changed({"model": {"name": name}}), time.process_time()
        aucs = np.array([evaluation.measure(predictions(dataset, config, seed)).auc for seed in range(options.seeds)])
        seconds, published = (time.process_time() - started) / options.seeds, PUBLISHED.get(name)
        ours = [f"{aucs.mean():.4f}", f"{aucs.min():.4f} to {aucs.max():.4f}"]
        against = [f"{published:.4f}", f"{aucs.mean() - published:+.4f}"] if published else ["–", "–"]
        rows.append([name, *ours, *against, f"{seconds:.0f}"])
    console.table(["Backbone", "Test AUC", "Over the seeds", "Published", "Difference", "CPU seconds"], rows)


if __name__ == "__main__":
    main()
