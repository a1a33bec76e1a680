"""What the peers share: the laid-out log, its encodings, and the search on validation log loss.

Each peer runs as `python run_X.py FOLDER`. It reads `rows.parquet`, `spec.json` and perhaps `counts.parquet` there,
and writes `results/<name>.npz` with `scores` (test probabilities, [seeds, rows]), `live_counts` and `settings` (JSON).
"""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import log_loss, roc_auc_score

THREADS = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
SIDES = ("user", "ad", "context")

Setting = dict[str, Any]

# The neural peers' search. `embedding_l2` is λ in mean loss + λ/2 ‖w‖². Values seen fewer than `min_count`
# times share one row with new values, which is how that row gets trained.
NETWORK_START = {
    "embedding_dim": 16,
    "hidden": [128, 64],
    "dropout": 0.1,
    "learning_rate": 1e-3,
    "embedding_l2": 1e-3,
    "min_count": 2,
}
NETWORK_STAGES = [
    [{"embedding_l2": 1e-4}, {"embedding_l2": 1e-2}],
    [{"learning_rate": 3e-3, "embedding_dim": 8}],
    [{"min_count": 1}],
]


class Log:
    """The rows, their split and their fields. Every encoding is learnt from the training rows."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.spec = json.loads((folder / "spec.json").read_text())
        self.rows = pl.read_parquet(folder / "rows.parquet")
        self.has_counts = (folder / "counts.parquet").exists()
        self.labels = self.rows["label"].to_numpy().astype(np.float32)

        self.train = slice(0, self.spec["train_rows"])
        self.validation = slice(self.train.stop, self.train.stop + self.spec["validation_rows"])
        self.held_out = slice(self.train.stop, len(self.rows))

        sides = [self.spec[side] for side in SIDES]
        self.categories = [name for side in sides for name in (side["id"], *side["categories"]) if name]
        self.numbers = [name for side in sides for name in side["numbers"]]
        self.lists = [name for side in sides for name in side["lists"]]

    @classmethod
    def from_command_line(cls) -> Log:
        if len(sys.argv) != 2:
            sys.exit(f"usage: python {sys.argv[0]} FOLDER")
        return cls(Path(sys.argv[1]))

    @property
    def base_logit(self) -> float:
        rate = self.labels[self.train].mean()
        return float(np.log(rate / (1 - rate)))

    @property
    def batch_size(self) -> int:
        """A power of two that gives a network about 200 steps an epoch."""
        return int(np.clip(2 ** round(np.log2(self.train.stop / 200)), 256, 4096))

    def vocabulary(self, name: str, min_count: int) -> list[str]:
        """The values seen at least `min_count` times, commonest first."""
        values = self.rows[name][self.train].rename("value")
        if name in self.lists:
            values = values.explode()
        counts = values.drop_nulls().value_counts().filter(pl.col("count") >= min_count)
        return counts.sort("count", "value", descending=True)["value"].to_list()

    def codes(self, name: str, min_count: int) -> np.ndarray:
        """[rows] for a category, [rows, longest] for a list. 0 is padding, 1 is missing, 2 is rare or new."""
        index = {value: code for code, value in enumerate(self.vocabulary(name, min_count), start=3)}
        index[None] = 1
        if name not in self.lists:
            return np.array([index.get(value, 2) for value in self.rows[name].to_list()])
        codes = np.zeros((len(self.rows), self.rows[name].list.len().max() or 1), np.int64)
        for row, values in zip(codes, self.rows[name].to_list(), strict=True):
            items = values or [None]
            row[: len(items)] = [index.get(item, 2) for item in items]
        return codes

    def ranks(self, name: str) -> np.ndarray:
        """A number's quantile, scaled to [−1, 1]; 0 where it is missing."""
        values = self.rows[name].to_numpy()
        seen = np.sort(values[self.train][~np.isnan(values[self.train])])
        twice_rank = np.searchsorted(seen, values, "left") + np.searchsorted(seen, values, "right")
        return np.where(np.isnan(values), 0, twice_rank / max(len(seen), 1) - 1).astype(np.float32)

    def buckets(self, name: str, count: int = 20) -> np.ndarray:
        """A number's quantile bucket, from 2 up; 1 where it is missing."""
        bucket = np.minimum((self.ranks(name) + 1) / 2 * count, count - 1).astype(np.int64)
        return np.where(np.isnan(self.rows[name].to_numpy()), 1, bucket + 2)

    def network_inputs(self, min_count: int) -> dict[str, np.ndarray]:
        """Codes for categories and lists; a bucket and a rank for each number."""
        return {
            **{f"{name}_code": self.codes(name, min_count) for name in self.categories + self.lists},
            **{f"{name}_bucket": self.buckets(name) for name in self.numbers},
            **{f"{name}_rank": self.ranks(name) for name in self.numbers},
        }

    def counts(self) -> list[pl.Series]:
        """clickprior's live count features, less those that are constant on the training rows."""
        columns = pl.read_parquet(self.folder / "counts.parquet").get_columns() if self.has_counts else []
        return [column for column in columns if column[self.train].n_unique() > 1]

    def count_inputs(self) -> dict[str, np.ndarray]:
        """[rows, entries] for each count key and for the history, standardised."""
        groups = defaultdict(list)
        for column in self.counts():
            seen = column[self.train]
            groups[column.name.rpartition("/")[0]].append(((column - seen.mean()) / seen.std()).clip(-10, 10))
        return {f"counts_{index}": np.stack(group, axis=1) for index, group in enumerate(groups.values())}

    def tree_numbers(self, flags_per_list: int = 64) -> pl.DataFrame:
        """The numbers, and a flag for each of a list's commonest items. Has no columns if there are none."""
        flags = [
            pl.col(name).list.contains(item).cast(pl.Float32).alias(f"{name}_has_{position}")
            for name in self.lists
            for position, item in enumerate(self.vocabulary(name, min_count=20)[:flags_per_list])
        ]
        return self.rows.select(*self.numbers, *flags)


def benchmark(
    log: Log,
    name: str,
    package: str,
    fit: Callable[[Log, Setting, int], np.ndarray],
    start: Setting,
    stages: list[list[Setting]],
    seeds: int = 1,
    live_counts: str = "no",
) -> None:
    """Search for a setting, and save its test scores, unless they are already saved.

    `fit(log, setting, seed)` returns probabilities for the validation rows followed by the test rows.
    The search is greedy: each stage tries its changes on the best setting of the stages before it.
    """
    path = log.folder / "results" / f"{name}.npz"
    if path.exists():
        print(f"{name}: {path} exists, skipped")
        return

    labels = log.labels[log.validation]
    trials, test_scores, best = [], [], 0
    for changes in [[{}], *stages]:
        base = trials[best]["setting"] if trials else start
        for setting in (base | change for change in changes):
            if any(trial["setting"] == setting for trial in trials):
                continue
            validation, test = np.split(fit(log, setting, 0).astype(np.float64), [len(labels)])
            loss, auc = float(log_loss(labels, validation)), float(roc_auc_score(labels, validation))
            print(f"{name}: validation log loss {loss:.5f}, AUC {auc:.4f}, {setting}", flush=True)
            trials.append({"setting": setting, "validation_log_loss": loss, "validation_auc": auc})
            test_scores.append(test)
            if loss < trials[best]["validation_log_loss"]:
                best = len(trials) - 1

    chosen = trials[best]["setting"]
    scores = [test_scores[best], *(fit(log, chosen, seed)[len(labels) :] for seed in range(1, seeds))]
    settings = {"package": package, "version": version(package), "searched": trials, "chosen": chosen}

    # An interrupted write must not look like a result.
    path.parent.mkdir(exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        np.savez_compressed(
            file, scores=np.array(scores, np.float32), live_counts=live_counts, settings=json.dumps(settings)
        )
    partial.replace(path)
