"""Saved test scores, clickprior's and the peers' alike, and the table of them."""

from pathlib import Path

import numpy as np

from clickprior.arrays import join
from clickprior.cli import console
from clickprior_training.evaluate import evaluation
from clickprior_training.fit.calibration import log_losses
from clickprior_training.replay.dataset import Dataset

HEADERS = ["Sees live counts", "AUC", "NE", "Predicted / observed", "New users: AUC", "NE", "New ads: AUC", "NE"]


def save(folder: Path, name: str, scores: list[np.ndarray], live_counts: str) -> None:
    """`scores` has the test probabilities of each seed."""
    path = folder / "results" / f"{name}.npz"
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        np.savez_compressed(file, scores=np.array(scores, np.float32), live_counts=live_counts)
    partial.replace(path)


def print_table(folder: Path, dataset: Dataset, truth: np.ndarray | None) -> None:
    """A row for each result that there is, with the mean over its seeds."""
    test = join([evaluation.predictions_of(rows, rows.label) for rows in dataset.chunks(dataset.test)])
    files = sorted(folder.glob("results/*.npz"), key=lambda file: (not file.stem.startswith("clickprior"), file.stem))
    rows = []
    for file in files:
        with np.load(file) as saved:
            rows.append([file.stem, saved["live_counts"].item(), *_figures(saved["scores"], test, dataset, truth)])
    if truth is None:
        console.table([folder.name, *HEADERS], rows)
    else:
        rows.append(["the true probabilities", "–", *_figures(truth[None], test, dataset, truth)])
        console.table([folder.name, *HEADERS, "KL from the truth"], rows)


def _figures(runs: np.ndarray, test: evaluation.Predictions, dataset: Dataset, truth: np.ndarray | None) -> list[str]:
    measured = [evaluation.slices(test._replace(probability=scores), dataset) for scores in runs]

    def mean(part: str, field: str, pattern: str = ".4f") -> str:
        values = [getattr(slices[part], field) for slices in measured]
        return console.figure(None if None in values else np.mean(values), pattern)

    cells = [mean("all", "auc"), mean("all", "normalised_entropy"), mean("all", "calibration", ".3f")]
    cells += [mean(part, field) for part in ("new users", "new ads") for field in ("auc", "normalised_entropy")]
    if truth is not None:
        excess = log_losses(_logit(runs), truth) - log_losses(_logit(truth), truth)
        cells.append(f"{excess.mean():.5f}")
    return cells


def _logit(probability: np.ndarray) -> np.ndarray:
    probability = probability.astype(float).clip(1e-9, 1 - 1e-9)
    return np.log(probability / (1 - probability))
