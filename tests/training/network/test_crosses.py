"""Tastes that no attribute shows are found: by every backbone with crosses, and live for users who are new."""

from typing import get_args

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from clickprior.counts.counting import Counts, Events
from clickprior.counts.keys import ALWAYS, HISTORY, USER, Keys, sides_for
from clickprior.counts.tastes import AD_VECTOR, KEENNESS_PRECISION, RANK, SIZE, Tastes
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior.scorer import Scorer
from clickprior_training.backfill import backfill
from clickprior_training.config import BackboneName, parse_config
from clickprior_training.evaluate import evaluation
from clickprior_training.fit.choosing import fit
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.predict import predict
from clickprior_training.replay.dataset import Dataset
from clickprior_training.retrain import Options, retrain
from clickprior_training.train import train
from tests.conftest import settings_in


def tasteful(users, ads):
    """Clicks follow a product of rank two, so neither a user nor an ad alone says anything."""
    random = np.random.default_rng(0)
    ad = random.integers(ads, size=len(users))
    of_users, of_ads = (np.exp(2j * np.pi * random.random(size)) for size in (users.max() + 1, ads))
    truth = expit(3 * (of_users[users] * of_ads[ad]).real)
    clicked = (random.random(len(users)) < truth).astype(int)
    time = 1.7e9 + 100 * np.arange(len(users))
    return pl.DataFrame({"time": time, "user": users, "ad": ad, "clicked": clicked, "truth": truth})


def config_for(rows, path, **log):
    rows.write_parquet(path)
    sections = {"log": {"path": str(path), "label": "clicked", **log}, "user": {"id": "user"}, "ad": {"id": "ad"}}
    return parse_config(sections)


@pytest.fixture(scope="module")
def untimed(tmp_path_factory):
    rows = tasteful(np.random.default_rng(1).integers(80, size=6000), 50)
    config = config_for(rows, tmp_path_factory.mktemp("untimed") / "log.parquet")
    return Dataset(config, SortedLog(LogReader(config))), roc_auc_score(*rows.tail(600)["clicked", "truth"])


@pytest.mark.parametrize("name", get_args(BackboneName))
@pytest.mark.slow
def test_the_default_recipe_finds_the_crosses(untimed, name):
    dataset, best = untimed
    fitting = fit(dataset, dataset.config.changed({"model": {"name": name}}))
    auc = evaluation.measure(evaluation.held_out(fitting.learner, dataset)).auc
    if name == "lr":
        assert auc < 0.65
    else:  # layers alone take far more steps to learn a product
        assert auc > best - (0.15 if name in ("deep_crossing", "wide_deep") else 0.05)


def test_a_log_without_crosses_is_trained_once(tmp_path):
    rows = tasteful(np.random.default_rng(1).integers(80, size=6000), 50)
    config = config_for(rows.with_columns(pl.col("clicked").shuffle(0)), tmp_path / "log.parquet")
    assert fit(Dataset(config, SortedLog(LogReader(config))), config).recipe.name == "quiet"


def test_the_posterior_is_the_ridge_solution():
    random, size = np.random.default_rng(0), 120
    viewer, ad = sides_for(ALWAYS)
    keys, user = Keys(ALWAYS, viewer, ad), viewer.read([{"user": {"id": "u"}}] * size).tokens
    ads = ad.read([{"ad": {"id": number}} for number in range(size)]).tokens
    entries = np.zeros(size, AD_VECTOR)
    entries["name"], entries["rate"] = ads[:, 0], random.uniform(0.1, 0.6, size)
    entries["vector"] = np.column_stack([random.normal(size=(size, RANK)), np.ones(size)])
    cells, clicks = keys.cells(user, ads), random.integers(2, size=size).astype(float)
    events = Events(np.arange(size, dtype=float), np.ones(size), clicks, cells[:, USER].copy(), cells)
    hashes = keys.viewer_hashes(user)[:, HISTORY].copy()
    found = Counts(keys).replay(events, events, np.full(size, size), hashes, known=Tastes.of(entries, 3.0)).tastes

    vectors, rates = entries["vector"], entries["rate"]
    precision = (vectors.T * rates * (1 - rates)) @ vectors + np.diag([3.0] * RANK + [KEENNESS_PRECISION])
    mean = np.linalg.solve(precision, vectors.T @ (clicks - rates))
    np.testing.assert_allclose(found.T, [vectors[:, :RANK] @ mean[:RANK], [mean[SIZE - 1]] * size], atol=1e-4)


def test_new_users_are_learnt_live_as_in_replay_and_after_a_retraining(tmp_path):
    rows, settings = tasteful(np.arange(16_000) // 100, 150), settings_in(tmp_path)  # users come once, and go
    models = ModelStore(settings.model_store)
    past = config_for(rows.head(12_000), tmp_path / "past.parquet", time="time").changed(
        {"training": {"max_epochs": 1}}
    )
    whole = config_for(rows, tmp_path / "whole.parquet", time="time").changed({"training": {"max_epochs": 1}})

    def predicted():
        with borrowed(models) as model:
            assert model.features.spec.blend
            predict(whole, model, tmp_path / "scores.parquet")
        scores = pl.read_parquet(tmp_path / "scores.parquet")["score"]
        assert roc_auc_score(rows["clicked"].tail(2000), scores.tail(2000)) > 0.8
        return scores

    train(past, models)
    expected, scores = predicted()[12_000:12_080], []
    backfill(past, settings)
    with Scorer(settings.model_store, settings.data_dir) as scorer:
        for number, row in enumerate(rows[12_000:12_080].iter_rows(named=True)):
            scores += scorer.score({"id": row["user"]}, ["another", row["ad"]], {}, row["time"]).scores[1:]
            event = {"id": f"e{number}", "timestamp": row["time"]}
            shown = {"type": "impression", "user": {"id": row["user"]}, "ad": row["ad"], **event}
            scorer.send([shown] + [{"type": "click", **event}] * row["clicked"])
    np.testing.assert_allclose(scores, expected, atol=1e-5)

    later = config_for(rows.head(14_000), tmp_path / "later.parquet", time="time")
    assert "from the live weights" in retrain(settings, later, Options(force=True)).summary
    predicted()
