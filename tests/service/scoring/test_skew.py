"""Live scores equal replayed ones."""

import bisect
import random

import numpy as np
import polars as pl
import pytest

from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior.scorer import Scorer
from clickprior_training.backfill import backfill
from clickprior_training.predict import predict
from tests.conftest import serving, settings_in
from tests.support.logs import click
from tests.training.replay.test_replay import predicted


def live_scores(server, log, rows, events, arrival):
    events = sorted(events, key=arrival)
    arrivals, sent, scores = list(map(arrival, events)), 0, []
    for row in rows.iter_rows(named=True):
        due = bisect.bisect_right(arrivals, row["time"])
        if due > sent:
            server.send(events[sent:due])
        sent = due
        scores.append(server.post("/score", log.request(row))["scores"][0])
    return np.array(scores)


@pytest.fixture
def rest(log, trained):
    """Some of the rows after the backfilled 80%, from when all its clicks have come, with `predict`'s scores."""
    settled = log.rows.head(19_200).select(pl.max_horizontal("time", "click_time").max()).item() + 60
    rows = log.rows.with_columns(score=predicted(log.path, trained)).filter(pl.col("time") > settled)
    return pl.concat([rows.head(150), rows.slice(150).gather_every(25)]), log.events(log.rows.slice(19_200))


def test_backfill_then_events_equal_predict(log, trained, home, any_store, rest):
    rows, events = rest
    backfill(trained[1], any_store)
    with serving(home, any_store.redis_url) as server:
        scores = live_scores(server, log, rows, events, lambda event: event["timestamp"] + 60)
    np.testing.assert_allclose(scores, rows["score"], atol=1e-6)


@pytest.mark.parametrize("any_store", ["redis"], indirect=True)
def test_scores_stay_close_when_events_overtake_each_other(log, trained, home, any_store, rest):
    rows, events = rest
    draw = random.Random(0)
    backfill(trained[1], any_store)
    with serving(home, any_store.redis_url) as server:
        send = server.send
        server.send = lambda batch: [
            send([event]) for event in sorted(batch, key=lambda e: e["timestamp"] + draw.uniform(0, 120))
        ]
        scores = live_scores(server, log, rows.head(170), events, lambda event: event["timestamp"] + 60)
    np.testing.assert_allclose(scores, rows["score"].head(170), rtol=0.01)


def test_pair_fields_stored_users_and_hours_equal_predict(auction, tmp_path):
    backfill(auction.config, settings_in(tmp_path))
    with borrowed(ModelStore(auction.model_store)) as model:
        assert "hour" in model.features.spec.calendar.parts
        predict(auction.whole_config, model, tmp_path / "scores.parquet")
    expected, scores = pl.read_parquet(tmp_path / "scores.parquet")["score"].tail(auction.later.height), []
    with Scorer(auction.model_store, tmp_path / "data") as scorer:
        for number, row in enumerate(auction.later.iter_rows(named=True)):
            ad = {"id": row["ad"], "bid": row["bid"], "match": row["match"]}
            answer = scorer.score({"id": row["user"]}, [ad], {"site": row["site"]}, row["t"])
            scorer.send(
                [answer.impression(0, f"e{number}", row["slot"])] + [click(number, timestamp=row["t"])] * row["y"]
            )
            scores += answer.scores
    np.testing.assert_allclose(scores, expected, atol=1e-6)
