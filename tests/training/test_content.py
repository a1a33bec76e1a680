"""Texts and vectors, from a side table to a retraining."""

import json
import time

import numpy as np
import polars as pl
import pytest

from clickprior.arrays import join
from clickprior.errors import InputError
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior.scorer import Scorer
from clickprior.store.catalogue import ADS, USERS
from clickprior_training.backfill import backfill
from clickprior_training.config import parse_config
from clickprior_training.history import content
from clickprior_training.history.catalogue_table import CatalogueTable
from clickprior_training.history.erasing import erase
from clickprior_training.history.reading import rows_between
from clickprior_training.history.table import History
from clickprior_training.predict import predict
from clickprior_training.retrain import Options, retrain
from clickprior_training.train import train
from tests.conftest import settings_in
from tests.support.logs import click, impression, logged_events
from tests.training.test_catalogue import Deployment

SIZE, ROWS = 96, 3000
PROSE = "A warm pair of boots for the long walk home that keeps the rain out and lasts for many a winter"


def ads_table():
    vectors = np.random.default_rng(0).normal(size=(41, SIZE)).astype(np.float32)
    titles = [f"{'free' if n % 2 else 'plain'} boots in size {n}" for n in range(41)]
    return pl.DataFrame({"ad": [f"a{n}" for n in range(41)], "topic": "shoes", "title": titles, "embedding": vectors})


def shown(folder, size=ROWS):
    """The last ad is in no row."""
    random = np.random.default_rng(1)
    ad = random.integers(40, size=size)
    rows = {"t": time.time() // 1 - 90_000 + 10 * np.arange(size), "ad": [f"a{n}" for n in ad]}
    rows |= {"user": random.integers(100, size=size), "y": (random.random(size) < 0.1 + 0.3 * (ad % 2)).astype(int)}
    pl.DataFrame(rows).write_parquet(folder / "log.parquet")
    ads_table().write_parquet(folder / "ads.parquet")
    ad = {"id": "ad", "table": str(folder / "ads.parquet"), "categories": ["topic"]}
    return parse_config(
        {
            "log": {"path": str(folder / "log.parquet"), "label": "y", "time": "t"},
            "user": {"id": "user"},
            "ad": ad | {"texts": ["title"], "vectors": ["embedding"]},
            "training": {"max_epochs": 1},
        }
    )


def test_content_is_stored_once_and_reaches_scores_and_retrainings(tmp_path):
    config, settings, ads = shown(tmp_path), settings_in(tmp_path), ads_table()
    models = ModelStore(settings.model_store)
    first = train(config, models).version
    backfill(config, settings)
    assert History.of(settings).rows().collect()["ad"].unique().to_list() == ['{"topic":"shoes"}']

    now, ids = time.time() // 1 - 9000, ads["ad"].to_list()
    pl.DataFrame({"t": now, "ad": ids, "user": 7, "y": 0}).write_parquet(tmp_path / "later.parquet")
    with borrowed(models) as model:
        later = config.changed({"log": {"path": str(tmp_path / "later.parquet")}})
        predict(later, model, tmp_path / "scores.parquet", history=History.of(settings))
    with Scorer(model_store=settings.model_store, data_dir=settings.data_dir) as scorer:
        scores = scorer.score({"id": 7}, ids, timestamp=now).scores
        np.testing.assert_allclose(scores, pl.read_parquet(tmp_path / "scores.parquet")["score"], atol=1e-5)
        wrong = {"id": "a1", "embedding": [0.5] * 4096}
        for call in (
            scorer.put_ads,
            lambda ads: scorer.score({}, ads),
            lambda a: scorer.send([impression(0, ad=a[0])]),
        ):
            with pytest.raises(InputError, match=r"embedding.*has 4096 numbers, and must have 96"):
                call([wrong])
        events = [impression(n, n % 100, ids[n % 40], timestamp=now + n) for n in range(600)]
        scorer.send([*events, *(click(n, timestamp=now + n) for n in range(600) if n % 4 == 1)])
    logged = logged_events(settings)
    assert {event["ad"] for event in logged if event["type"] == "impression"} == {'{"topic":"shoes"}'}
    assert len(json.dumps(logged)) < 400 * len(events)

    (tmp_path / "ads.parquet").unlink()
    retrained = retrain(settings, config, Options(force=True))
    assert "from the live weights" in retrained.summary and models.pointer().live == retrained.version != first
    manifest = models.manifest(retrained.version)
    assert manifest.missing_shares["ad.title"] == manifest.missing_shares["ad.embedding"] == 0
    rows = join(list(rows_between(History.of(settings), manifest.features.fields, now)))
    np.testing.assert_equal(rows.ad.vectors, ads["embedding"].to_numpy()[np.arange(600) % 40])


def test_content_that_no_version_reads_yet_is_kept_once_and_outlives_a_deletion_but_not_an_erasure(tmp_path):
    deployment, old, own = Deployment(tmp_path), [n + 0.5 for n in range(8)], [0.25] * 8
    settings, tags = deployment.settings, "|".join(["a long tag of words"] * 9)
    deployment.change(id="7", title=PROSE, tags=tags, embedding=old)
    deployment.change(id="8", embedding=[0.5] * 9)
    deployment.change(id="9", embedding=old)
    deployment.change(kind=USERS, id="u1", bio=PROSE)
    inline = {"id": "7", "embedding": own, "title": "Sandals"}
    deployment.send(*(impression(n, ad=ad, timestamp=1e9 + n) for n, ad in enumerate(["7", inline, "8", "unknown"])))
    deployment.change()
    assert [json.loads(event["ad"]) for event in logged_events(settings)[:2]] == [
        {"tags": tags},
        {"tags": tags, "embedding": own, "title": "Sandals"},
    ]
    backfill(None, settings)
    CatalogueTable(settings.history_url).compact(ADS)
    history = History.of(settings)
    config = parse_config({"user": {"texts": ["bio"]}, "ad": {"texts": ["title"], "vectors": ["embedding"]}})
    fields = config.sized(lambda source, name: content.vector_size(history, source, name)).fields
    (rows,) = rows_between(history, fields)
    expected = [{"title": PROSE, "embedding": old}, inline, {}, {}]
    np.testing.assert_equal(rows.ad[2:], fields.ad_side.read([{"ad": ad} for ad in expected])[2:])
    assert rows.viewer.items.any(axis=2).all() and not deployment.entry()

    erase(settings, ["u1"])
    kept = [pl.read_parquet(path) for path in tmp_path.glob("data/history/catalogue/kind=users/*.parquet")]
    assert not sum(map(len, kept)) and not deployment.entry(USERS, "u1")
