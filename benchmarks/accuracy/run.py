"""clickprior against other CTR libraries, on the same fields and rows. A peer's finished result is reused."""

import subprocess
from pathlib import Path

import numpy as np
import polars as pl
from benchmarks import sets
from benchmarks.accuracy.layout import lay_out
from benchmarks.environments import python_for

from clickprior.cli import console
from clickprior_training.config import load_config
from clickprior_training.evaluate import evaluation
from clickprior_training.fit.calibration import log_losses
from clickprior_training.fit.choosing import fit
from clickprior_training.fit.devices import use_device
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.replay.dataset import Dataset

PEERS = Path(__file__).parent / "peers"
SEEDS = 3


def row(
    name: str, runs: np.ndarray, test: evaluation.Predictions, dataset: Dataset, truth: np.ndarray | None
) -> list[str]:
    measured = [evaluation.slices(test._replace(probability=scores), dataset) for scores in runs]

    def mean(part: str, field: str, pattern: str = ".4f") -> str:
        values = [getattr(slices[part], field) for slices in measured]
        return console.figure(None if None in values else np.mean(values), pattern)

    cells = [name, mean("all", "auc"), mean("all", "normalised_entropy"), mean("all", "calibration", ".3f")]
    cells += [mean(part, field) for part in ("new users", "new ads") for field in ("auc", "normalised_entropy")]
    if truth is not None:
        excess = log_losses(_logit(runs), truth) - log_losses(_logit(truth), truth)
        cells.append(f"{excess.mean():.5f}")
    return cells


def _logit(probability: np.ndarray) -> np.ndarray:
    probability = probability.astype(float).clip(1e-9, 1 - 1e-9)
    return np.log(probability / (1 - probability))


def main() -> None:
    chosen = sets.chosen(__doc__)
    use_device("cpu")
    python = python_for("accuracy", PEERS / "requirements.txt")
    for name, path in chosen.items():
        config, folder = load_config(path), sets.WORK / "accuracy" / name
        dataset = Dataset(config, SortedLog(LogReader(config)), kept_rows=1_500_000)
        if not (folder / "counts.parquet").exists():
            lay_out(Dataset(config, dataset.log, kept_rows=0), folder)
        for script in sorted(PEERS.glob("run_*.py")):
            subprocess.run([python, script, folder], check=True, stdout=subprocess.DEVNULL)
        ours = [
            evaluation.held_out(fit(dataset, config.changed({"training": {"seed": seed}})).learner, dataset)
            for seed in range(SEEDS)
        ]
        results = {"clickprior": np.array([found.probability for found in ours])}
        results |= {file.stem: np.load(file)["scores"] for file in sorted(folder.glob("results/*.npz"))}
        truth = None
        headers = ["AUC", "NE", "Predicted / observed", "New users: AUC", "NE", "New ads: AUC", "NE"]
        if name in sets.WORLDS:
            truth = pl.read_parquet(path.parent / "impressions.parquet")["probability"][dataset.test.start :].to_numpy()
            results["the true probabilities"] = truth[None]
            headers.append("KL from the truth")
        console.table([name, *headers], [row(peer, runs, ours[0], dataset, truth) for peer, runs in results.items()])


if __name__ == "__main__":
    main()
