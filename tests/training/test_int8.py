"""With int8, a score depends on its own row alone."""

import numpy as np
import polars as pl
import pytest

from clickprior.arrays import take
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior_training.config import parse_config
from clickprior_training.export import quantising
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.replay.scoring import replayed
from clickprior_training.train import train

ROWS = 1500


@pytest.fixture
def config(tmp_path):
    random = np.random.default_rng(0)
    columns = {"t": 1_700_000_000 + 100 * np.arange(ROWS), "y": random.random(ROWS) < 0.3, "bid": random.random(ROWS)}
    columns |= {"user": random.integers(30, size=ROWS), "ad": random.integers(80, size=ROWS)}
    for name in ("likes", "tags", "terms"):
        columns[name] = ["|".join(map(str, random.integers(60, size=size))) for size in random.integers(30, size=ROWS)]
    pl.DataFrame(columns).write_parquet(path := tmp_path / "log.parquet")
    sections = {
        "log": {"path": str(path), "label": "y", "time": "t"},
        "user": {"id": "user", "lists": {"likes": "|"}},
        "ad": {"id": "ad", "lists": {"tags": "|"}},
        "pair": {"numbers": ["bid"], "lists": {"terms": "|"}},
        "model": {"int8": True, "hidden": [200, 200]},
        "training": {"max_epochs": 1},
    }
    return parse_config(sections)


def trimmed(values):
    longest = np.count_nonzero(values.items, axis=2).max(initial=1)
    return values._replace(items=values.items[..., :longest].copy(), weights=values.weights[..., :longest].copy())


def served(model, window):
    """The scores, and the viewers' sums that int8 rounds, with no more padding than the batch needs."""
    rows, readings = window
    longest = np.count_nonzero(readings.history, axis=1).max(initial=1)
    history, history_counts = readings.history[:, :longest].copy(), readings.history_counts[:, :longest].copy()
    readings = readings._replace(history=history, history_counts=history_counts)
    viewer, ad, pair = map(trimmed, rows.sides)
    return model.score(viewer, ad, readings, pair, rows.time), model.viewer_tower(viewer, readings, rows.time)[0]


def test_scores_are_the_same_in_batches_of_any_size_and_order(config, tmp_path, monkeypatch):
    monkeypatch.setattr(quantising, "AUC_COST", 1)
    monkeypatch.setattr(quantising, "CALIBRATION_COST", 1)
    models = ModelStore(str(tmp_path / "models"))
    assert train(config, models).metrics.int8.startswith("int8 is on")
    with borrowed(models) as model:
        (window,) = replayed(model, SortedLog(LogReader(config)), range(ROWS), 60)
        scores, sums = served(model, window)
        for size in (1, 2, 3, 5, 8, 17, 100, 401):
            order = np.random.default_rng(size).permutation(ROWS)
            batches = [served(model, take(window, order[start : start + size])) for start in range(0, ROWS, size)]
            batched_scores, batched_sums = map(np.concatenate, zip(*batches, strict=True))
            np.testing.assert_allclose(batched_scores, scores[order], rtol=0, atol=1e-6)
            # A last bit crosses a step too seldom for a small log to show it in the scores.
            np.testing.assert_array_equal(batched_sums, sums[order])
