import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from clickprior.errors import ModelError, Unavailable
from clickprior.models import promotion
from clickprior.models.model_store import ModelStore
from clickprior.scorer import Scorer
from clickprior.store.sqlite import SqliteStore
from clickprior_training.backfill import backfill
from clickprior_training.config import load_config
from clickprior_training.train import train
from tests.conftest import serving, settings_in
from tests.support.logs import click, impression, totals
from tests.support.processes import Redis, wait_until


def scores(home, settings):
    with Scorer(home / "model_store", settings.data_dir, settings.redis_url) as scorer:
        ads = [f"a{number}" for number in range(0, 160, 8)]
        return [s for user in range(15) for s in scorer.score({"id": f"u{user}"}, ads, timestamp=1_767_225_600).scores]


def counted(rows):
    return rows.height, rows["clicked"].sum()


def test_a_second_run_changes_nothing_and_a_grown_log_adds_its_new_rows(log, trained, home, any_store):
    assert backfill(trained[1], any_store).imported.new_rows == 19_200
    again = backfill(trained[1], any_store)
    assert (again.imported.new_rows, again.synced.rebuilt, totals(any_store)) == (
        0,
        False,
        counted(log.rows.head(19_200)),
    )
    assert backfill(log.config, any_store).imported.new_rows == 4800
    assert backfill(trained[1], any_store).imported.new_rows == 0
    assert totals(any_store) == counted(log.rows)
    backfill(log.config, at_once := settings_in(home / "other"))
    assert scores(home, any_store) == pytest.approx(scores(home, at_once), rel=0.02)


def test_logs_of_other_periods_add_up_though_their_times_are_coarse(log, tmp_path):
    settings, rows = settings_in(tmp_path), log.rows.head(3000).with_columns(pl.col("time") // 3600 * 3600)
    parts = [rows[:1000], rows[1000:2000], rows[:2500], rows[500:1500]]
    added = [backfill(load_config(log.part(tmp_path, part)), settings).imported.new_rows for part in parts]
    assert (added, totals(settings)) == ([1000, 1000, 500, 0], counted(rows[:2500]))


def test_a_backfill_cut_short_finishes_exactly(log, tmp_path, monkeypatch):
    commit, settings, calls = SqliteStore.commit, settings_in(tmp_path), []

    async def dying(*arguments):
        result = await commit(*arguments)
        calls.append(result)
        if len(calls) in (1, 3, 6, 10):
            raise Unavailable("killed")
        return result

    monkeypatch.setattr(SqliteStore, "commit", dying)
    for _ in range(4):
        with pytest.raises(Unavailable):
            backfill(log.config, settings)
    backfill(log.config, settings)
    assert totals(settings) == counted(log.rows)


@pytest.mark.parametrize("dedupe_hours", [48, 0], ids=["recent events", "old events"])
def test_counts_and_catalogue_are_rebuilt_after_redis_is_lost(log, trained, home, dedupe_hours):
    events = log.events(log.rows.slice(19_200, 2000))
    with Redis(home) as redis, serving(home, redis.url) as server:
        settings = settings_in(home, redis.url).model_copy(update={"dedupe_hours": dedupe_hours})
        backfill(trained[1], settings)
        server.http.put("/ads", json={"ads": [{"id": "a8", "topic": 1}]})
        server.send(events[:-50])
        backfill(trained[1], settings)
        expected = scores(home, settings)
        redis.client.flushall()
        backfill(trained[1], settings)
        assert scores(home, settings) == pytest.approx(expected, abs=1e-6)
        redis.client.flushall()
        server.send(events[-100:])  # traffic goes on, and repeats some of what was lost
        for _ in range(2):
            backfill(trained[1], settings)
            assert totals(settings) == counted(log.rows.head(21_200))
        redis.client.flushall()
        backfill(log.config, settings)  # an export that repeats the logged events
        assert totals(settings) == counted(log.rows)
        if dedupe_hours:
            assert server.send(events[:100])["duplicates"] == 100


def test_a_logged_event_stands_in_for_one_row_however_many_look_alike(log, home):
    alike = log.rows.head(6).with_columns(time=1_767_000_000.0, user_id=pl.lit("u1"), ad_id=pl.lit("a1"))
    alike = alike.with_columns(clicked=pl.Series([1, 1, 0, 0, 0, 1]), click_time=pl.col("time"))
    settings = settings_in(home)
    with Scorer(home / "model_store", settings.data_dir) as scorer:
        scorer.send(log.events(alike[3:5]))
    assert backfill(load_config(log.part(home, alike)), settings).imported.new_rows == 4
    assert totals(settings) == (6, 3)


def test_an_export_in_whole_seconds_from_before_the_clicks_still_repeats_the_events(log, home):
    rows, settings = log.rows.head(1000), settings_in(home)
    with Scorer(home / "model_store", settings.data_dir) as scorer:
        scorer.send(log.events(rows.tail(500)))
    early = rows.with_columns(pl.col("time").floor(), clicked=pl.col("clicked") * (pl.col("row") < 500))
    assert backfill(load_config(log.part(home, early)), settings).imported.new_rows == 500
    assert totals(settings) == counted(rows) != counted(early)


def test_a_new_key_is_backfilled_beside_live_traffic(log, trained, home, any_store):
    backfill(trained[1], any_store)
    config = trained[1].changed(
        {"counts": {"keys": [["slot"]]}, "user": {"numbers": []}, "training": {"max_epochs": 1}}
    )
    version, stop, sent = train(config, ModelStore(any_store.model_store)).version, threading.Event(), []
    with serving(home, any_store.redis_url) as server, ThreadPoolExecutor(1) as pool:

        def traffic():
            while not stop.wait(0.01):
                sent.append(server.send([impression(len(sent), context={"slot": 0}), click(len(sent))]))

        sending = pool.submit(traffic)
        try:
            wait_until(lambda: len(sent) > 5)
            with pytest.raises(ModelError, match=r"context\.slot.*backfill"):
                promotion.promote(any_store, version)
            first, again = backfill(config, any_store), backfill(config, any_store)
            assert (first.imported.known_rows, again.synced.new_keys) == (19_200, []) and first.synced.new_keys
            promotion.promote(any_store, version)
            wait_until(lambda: server.score({}, ["a1"])["model_version"] == version)
        finally:
            stop.set()
        sending.result()
        counts = server.post("/explain", {"context": {"slot": 0}, "ads": ["a1"]})["user"]["counts"][-1]
    shown, clicks = counted(log.rows.head(19_200).filter(slot=0))
    assert (counts["key"], counts["impressions"], counts["clicks"]) == (
        "context.slot",
        shown + len(sent),
        clicks + len(sent),
    )
    assert totals(any_store)[0] == 19_200 + len(sent)
