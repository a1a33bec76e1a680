import os
import shutil
from contextlib import contextmanager

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")  # a kernel that leaves its arrays raises, in every test

import pytest
from hypothesis import HealthCheck, settings

from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings
from clickprior_training.backfill import backfill
from tests.support.logs import Log, small_world
from tests.support.processes import Redis, Server, cluster, program

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
PATIENT = ("--deadline-ms", "5000")
"""Tests of anything but the deadline must not depend on how busy the machine is."""


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    return Log(tmp_path_factory.mktemp("log"), small_world())


@pytest.fixture(scope="session")
def trained(log, tmp_path_factory):
    """A model store whose live version has learnt the first 80% of the log, and that part's config."""
    from clickprior_training.config import load_config
    from clickprior_training.train import train

    folder = tmp_path_factory.mktemp("trained")
    config = load_config(log.part(folder, log.rows.head(19_200), "[training]\nmax_epochs = 2\n"))
    train(config, ModelStore(str(folder / "model_store")))
    return folder, config


@pytest.fixture(scope="session")
def rival(trained, tmp_path_factory):
    """The folder of a second version, with other scores."""
    from clickprior_training.train import train

    store = tmp_path_factory.mktemp("rival")
    config = trained[1].changed({"model": {"name": "fm"}, "training": {"max_epochs": 1}})
    return store / train(config, ModelStore(str(store))).version


@pytest.fixture
def home(trained, tmp_path):
    """A working folder with its own copy of the model store."""
    shutil.copytree(trained[0] / "model_store", tmp_path / "model_store")
    return tmp_path


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield [server]


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster")) as nodes:
        yield nodes


@pytest.fixture(params=["embedded", "redis", "cluster"])
def any_store(request, tmp_path):
    """Settings for an empty store of each kind."""
    nodes = [] if request.param == "embedded" else request.getfixturevalue(f"shared_{request.param}")
    for node in nodes:
        node.client.flushall()
    return settings_in(tmp_path, nodes[0].url if nodes else None)


def settings_in(folder, redis_url=None):
    return Settings(
        model_store=str(folder / "model_store"), data_dir=folder / "data", redis_url=redis_url, event_log=None
    )


def serving(folder, redis_url=None, *options, **more):
    return Server(folder, *PATIENT, *(["--redis-url", redis_url] if redis_url else []), *options, **more)


@pytest.fixture(scope="session")
def server(trained, tmp_path_factory):
    """A backfilled service on Redis, shared by tests that use ids of their own."""
    folder = tmp_path_factory.mktemp("server")
    shutil.copytree(trained[0] / "model_store", folder / "model_store")
    with Redis(folder) as redis:
        backfill(trained[1], settings_in(folder, redis.url))
        with serving(folder, redis.url) as running:
            running.redis, running.settings = redis, settings_in(folder, redis.url)
            yield running


@contextmanager
def chromium():
    """While it runs, its thread cannot call `asyncio.run`."""
    from playwright.sync_api import sync_playwright

    if not (path := program("chromium") or program("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])
        yield launched
        launched.close()


@pytest.fixture
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A page in real Chromium. `page.problems` collects its errors."""
    opened = browser.new_page()
    opened.problems, opened.urls = [], []
    opened.on("pageerror", lambda error: opened.problems.append(error))
    opened.on("dialog", lambda dialog: (opened.problems.append(dialog.message), dialog.dismiss()))
    opened.on("request", lambda request: opened.urls.append(request.url))
    yield opened
    opened.close()
