"""Live scores equal replayed ones."""

import bisect
import random

import numpy as np
import polars as pl
import pytest

from clickprior_training.backfill import backfill
from tests.conftest import serving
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
