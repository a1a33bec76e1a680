"""Deployments that share a Redis, with the commands as docs/operating.md gives them."""

import shlex
import time

import polars as pl
import pytest
from typer.testing import CliRunner

from clickprior.cli import app
from clickprior.errors import InputError
from clickprior.models.model_store import ModelStore
from clickprior.scorer import Scorer
from clickprior.settings import Settings
from clickprior.store import names, with_store
from clickprior.store.base import Append, CompareAndSet
from clickprior_training.backfill import backfill
from tests.conftest import serving, settings_in
from tests.project.test_docs import blocks
from tests.service.store.test_stores import scanned
from tests.support.logs import click, impression, totals
from tests.support.processes import Redis

DAY = 86_400


def named(settings, namespace):
    return settings.model_copy(update={"namespace": namespace})


def test_stores_see_nothing_of_each_other(any_store):
    name, spread = names.ad("a1"), names.Generation.new().records(range(1, 100))

    for namespace in (None, "cp", "cp.x"):
        own = repr(namespace).encode()

        async def check(store, own=own):
            assert await scanned(store, b"") == set() and await store.read([name]) == [None]
            assert not await store.commit([CompareAndSet(name, b"", own)], [Append(each, own) for each in spread])
            assert await store.read([name, *spread]) == [own] * 100

        with_store(named(any_store, namespace), check)
    for namespace in (None, "cp"):
        assert with_store(named(any_store, namespace), lambda store: scanned(store, b"a")) == {name}


@pytest.mark.parametrize("name", ["..", "a/b", "a*", "{a}", "a:b", "a\n", "-a", "x" * 65])
def test_a_name_cannot_leave_its_place(name):
    with pytest.raises(InputError, match="namespace"):
        Settings.read([], {"namespace": name})


def command(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


@pytest.mark.parametrize("words", ["train none.toml", "retrain", "prepare", "models rollback", "models prune --keep 0"])
def test_only_its_owner_changes_a_model_store(home, words):
    options = [*words.split(), "--model-store", str(home / "model_store")]
    with pytest.raises(InputError, match="models of the default namespace"):
        command(*options, "--namespace", "second")
    (home / "model_store" / "namespace").write_text("second\n")
    with pytest.raises(InputError, match="models of the namespace 'second'"):
        command(*options)


class Documented:
    """One of the page's shell examples. Its commands run in this process, but for `serve`."""

    def __init__(self, number, folder, redis, monkeypatch):
        self.folder, self.redis = folder, redis
        monkeypatch.chdir(folder)
        monkeypatch.setenv("CLICKPRIOR_REDIS_URL", redis.url)
        self.commands = {}
        for line in blocks("docs/operating.md", "sh")[number].splitlines():
            program, *words = shlex.split(line, comments=True)
            if program == "export":
                for variable in words:
                    monkeypatch.setenv(*variable.split("="))
            else:
                self.commands[words[0]] = words

    def start(self):
        for name in ("train", "backfill"):
            assert command(*self.commands[name]).exit_code == 0
        assert self.commands["serve"][:2] == ["serve", "--port"]  # and the test chooses a free one
        return serving(self.folder, self.redis.url, *self.commands["serve"][3:])


def write_config(log, home, name, rows):
    """Under the name that the page gives it."""
    log.part(home, rows, '[model]\nname = "lr"\n[training]\nmax_epochs = 1\n').rename(home / name)


def test_a_second_placement(log, trained, home, monkeypatch):
    first_version = ModelStore(str(home / "model_store")).pointer().live
    write_config(log, home, "sidebar.toml", log.rows.head(2000))
    with Redis(home) as redis:
        first = settings_in(home, redis.url)
        backfill(trained[1], first)
        with Scorer(first.model_store, first.data_dir, redis.url) as feed:
            feed.put_ads([{"id": "own", "topic": 1}])
            feed.send([impression(1)])
            with Documented(0, home, redis, monkeypatch).start() as sidebar:
                assert sidebar.send([impression(1), impression(2)])["accepted"] == 2
                assert sidebar.http.get("/ads/own").status_code == 404
                assert sidebar.score({}, ["a1"])["model_version"] != first_version
            assert feed.score({}, ["a1"]).model_version == first_version
        assert [totals(named(first, name))[0] for name in (None, "sidebar")] == [19_201, 2002]
        redis.client.flushall()
        backfill(trained[1], first)
        assert totals(first)[0] == 19_201
    assert ModelStore(first.model_store).pointer().live == first_version


def test_a_conversion_model(log, home, monkeypatch):
    now, rows = time.time(), log.rows.head(2000)
    write_config(
        log,
        home,
        "conversions.toml",
        rows.with_columns(pl.col("time", "click_time") + now - 20 * DAY - rows["time"].max()),
    )
    with Redis(home) as redis:
        documented = Documented(1, home, redis, monkeypatch)
        with documented.start() as server:
            server.send([impression(number, ad="shop", timestamp=now - 8 * DAY) for number in range(30)])
            server.send([impression(number, ad="shop", timestamp=now - 6 * DAY) for number in range(30, 50)])
            assert min(map(redis.client.ttl, redis.client.keys("conversions:*}g??????e*"))) > 7 * DAY
            server.send([click(0, timestamp=now - 2 * DAY)])
            counts = server.post("/explain", {"ads": ["shop"]})["ads"][0]["counts"]
            assert next(count["clicks"] for count in counts if count["key"] == "ad.id") > 0
        said = command(*documented.commands["retrain"]).output
    assert "30 impressions are newer" in said and f"{7 * DAY} s window" in said
