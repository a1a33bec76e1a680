"""One suite for every backbone and encoding: it learns, exports, and serves what torch computes."""

from typing import get_args

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from clickprior.arrays import take
from clickprior.features.counts import CountEncoding
from clickprior.features.numbers import NumberEncoding
from clickprior.models.model_store import ModelStore
from clickprior.scorer import Scorer
from clickprior_training.config import BackboneName, parse_config
from clickprior_training.evaluate import evaluation
from clickprior_training.export import export
from clickprior_training.export.candidate import as_candidate
from clickprior_training.fit.choosing import fit
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.replay.dataset import Dataset

ROWS = 12_000
METHODS = [
    *(("additive" if name == "lr" else "crossed", {"name": name}) for name in get_args(BackboneName)),
    *(("numeric", {"numbers": name}) for name in get_args(NumberEncoding)),
    *(("counted", {"counts": [name]}) for name in get_args(CountEncoding) if name != "recency"),
    *((signal, {"name": "lr", "effects": True}) for signal in ("crossed", "numeric")),  # which `lr` alone cannot learn
    ("fresh", {"counts": ["recency"]}),
    ("crossed", {"cold_start": "plain", "counts": [], "history": False}),
]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Logs in each of which one thing decides the click. Ads live so briefly that only counts can know them."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("planted")
    group, colour, price = random.integers(4, size=ROWS), random.integers(4, size=ROWS), random.random(ROWS)
    ad = np.arange(ROWS) // 200 * 4 + random.integers(4, size=ROWS)
    signals = {
        "additive": (group % 2 + colour % 2) - 1,
        "crossed": 2 * ((group + colour) % 2) - 1,
        "numeric": (2 * price - 1) * (2 * (group % 2) - 1) * 2,
        "counted": random.choice([-1, 1], ROWS)[ad],
        "fresh": np.where(np.arange(ROWS) % 200 < 100, 1, -1),
    }
    labels = {name: (random.random(ROWS) < expit(2 * signal)).astype(int) for name, signal in signals.items()}
    columns = {"time": 1.7e9 + 100 * np.arange(ROWS), "user": random.integers(300, size=ROWS), "ad": ad}
    tags = [f"{a}|{b}" for a, b in random.integers(5, size=(ROWS, 2))]
    pl.DataFrame(columns | labels | {"group": group, "colour": colour, "price": price, "tags": tags}).write_parquet(
        folder / "log.parquet"
    )
    return {
        name: parse_config(
            {
                "log": {"path": str(folder / "log.parquet"), "time": "time", "label": name},
                "user": {"id": "user", "categories": ["group"], "lists": {"tags": "|"}},
                "ad": {"id": "ad", "categories": ["colour"], "numbers": ["price"], "lists": {"tags": "|"}},
                "counts": {"keys": [["ad"]]},
                "model": {"embedding_size": 8, "hidden": [32, 16], "effects": False},
                "training": {"max_epochs": 2},
            }
        )
        for name in signals
    }


@pytest.mark.parametrize(("signal", "choice"), METHODS, ids=str)
def test_method(planted, tmp_path, signal, choice):
    config, models = planted[signal].changed({"model": choice}), ModelStore(str(tmp_path / "models"))
    dataset = Dataset(config, SortedLog(LogReader(config)))
    fitting = fit(dataset, config)
    metrics = evaluation.evaluate(fitting.learner, dataset)
    assert metrics.slices["all"].auc > 0.78

    with as_candidate(fitting, metrics, models) as model:
        for ads in (1, 7, 1000):
            assert export.request_gap(fitting.learner, model, take(dataset.validation_window, np.arange(ads))) < 1e-5
        models.point(models.pointer().promoted(models.publish(model.folder)))
    with Scorer(models.url, tmp_path / "data") as scorer:
        scores = scorer.score({"id": 1, "group": 1}, [{"id": "x", "colour": 2, "price": 0.5}, "y"]).scores
    assert len(scores) == 2 and all(0 < score < 1 for score in scores)
