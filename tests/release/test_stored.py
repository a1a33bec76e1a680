"""Today's code opens what the first release stored, and gives the answers that the release gave."""

import subprocess
import time
from contextlib import suppress
from copy import deepcopy
from itertools import count

import pytest

from clickprior.errors import InputError
from clickprior.settings import Settings
from clickprior_training.backfill import backfill
from clickprior_training.config import load_config
from clickprior_training.history.erasing import erase
from clickprior_training.history.table import History
from clickprior_training.migrate import migrate
from clickprior_training.migration import store as old_store
from tests.release.released import counts_of, outcomes_of, recorded, released_part, scores_of, unpack, upgraded
from tests.support.logs import totals
from tests.support.processes import CLICKPRIOR, wait_until

RECORDED = recorded()
REQUESTS = RECORDED["requests"]
VERSIONS = RECORDED["versions"]
FLOAT32_TOLERANCE = 1e-6
INT8_TOLERANCE = 5e-4
"""A difference in the last digit of an input can move it to the next 8-bit step."""
WORKER_CACHE_SECONDS = 1.1


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def store(request):
    return request.param


@pytest.fixture(scope="module")
def installation(store, tmp_path_factory):
    """Shared by the tests that leave the counts and the live version as they found them."""
    with upgraded(tmp_path_factory.mktemp(store), store) as installed:
        yield installed


@pytest.fixture(scope="module")
def service(installation):
    with installation.serve() as server:
        yield server


@pytest.fixture(scope="module")
def busy_installation(store, tmp_path_factory):
    """Shared by the tests that add events."""
    with upgraded(tmp_path_factory.mktemp(store), store) as installed:
        yield installed


@pytest.fixture(scope="module")
def busy_service(busy_installation):
    with busy_installation.serve() as server:
        yield server


def live_version(server):
    return server.http.get("/model").json()["model_version"]


def assert_scores(server, role, tolerance=FLOAT32_TOLERANCE):
    assert live_version(server) == VERSIONS[role]
    for scores, expected in zip(scores_of(server, REQUESTS), RECORDED[role]["scores"], strict=True):
        assert scores == pytest.approx(expected, abs=tolerance)


def assert_counts(server):
    assert released_part(counts_of(server, REQUESTS), RECORDED["counts"]) == RECORDED["counts"]


def assert_outcomes(server, role):
    expected = RECORDED[role]["outcomes"]
    assert released_part(outcomes_of(server), expected) == pytest.approx(expected, rel=1e-5)


def assert_catalogue(server):
    request = REQUESTS[0]

    def score(ad):
        return server.post("/score", request | {"ads": [ad]})["scores"][0]

    for ad in [RECORDED["backfilled_ad"], *RECORDED["put_ads"]]:
        assert score(ad["id"]) == pytest.approx(score(ad), abs=FLOAT32_TOLERANCE)
    replaced = RECORDED["replaced_ad"]
    assert score(replaced["id"]) != pytest.approx(score(replaced), abs=10 * FLOAT32_TOLERANCE)


def assert_duplicates(server):
    events = RECORDED["events"]
    answer = server.send(events)
    assert (answer["accepted"], answer["duplicates"]) == (0, len(events))


def assert_waiting_click_joins(server):
    impression = RECORDED["awaited_impression"]
    request = {name: impression[name] for name in ("user", "context", "timestamp")}
    request["ads"] = [impression["ad"]]
    (before,) = counts_of(server, [request])
    expected = deepcopy(before)
    for own in expected.values():
        own["impressions"] += 1
        own["clicks"] += 1

    assert server.send([impression])["accepted"] == 1
    (after,) = counts_of(server, [request])
    assert after == expected != before


def test_the_live_version_gives_the_same_scores(service):
    assert_scores(service, "live")


def test_the_counts_are_the_same(service):
    assert_counts(service)


def test_the_live_outcomes_are_the_same(service):
    assert_outcomes(service, "live")


def test_the_catalogue_has_the_backfilled_ads_and_those_that_were_put(service):
    assert_catalogue(service)


def test_old_events_are_still_duplicates(service):
    assert_duplicates(service)
    assert_counts(service)


def test_rollback_brings_back_the_earlier_version(installation, service):
    installation.run("models", "rollback")
    try:
        wait_until(lambda: live_version(service) == VERSIONS["earlier"])
        assert_scores(service, "earlier", INT8_TOLERANCE)
        assert_outcomes(service, "earlier")
    finally:
        installation.run("models", "promote", VERSIONS["live"])
        wait_until(lambda: live_version(service) == VERSIONS["live"])


def test_backfilling_the_same_log_again_only_stores_its_users(installation, service):
    installation.run("backfill", installation.config)
    time.sleep(WORKER_CACHE_SECONDS)
    assert_counts(service)
    unchanged = [
        scores == pytest.approx(expected, abs=FLOAT32_TOLERANCE)
        for scores, expected in zip(scores_of(service, REQUESTS), RECORDED["live"]["scores"], strict=True)
    ]
    assert unchanged == [True, False, True, True]  # the second names a user of the log, without all their attributes


def test_a_waiting_click_joins_its_impression(busy_service):
    assert_waiting_click_joins(busy_service)


def test_retraining_goes_on_from_the_released_version(busy_installation, busy_service):
    old_impressions = [event for event in RECORDED["events"] if event["type"] == "impression"]
    events = []
    for number in range(600):
        old = old_impressions[number % len(old_impressions)]
        name, timestamp = f"new-{number}", REQUESTS[0]["timestamp"] + 10 * number
        events.append(old | {"id": name, "timestamp": timestamp})
        if number % 25 == 0:
            events.append({"type": "click", "id": name, "timestamp": timestamp + 5})
    assert busy_service.send(events)["accepted"] == len(events)

    command = [*CLICKPRIOR, "retrain", busy_installation.config, *busy_installation.options]
    done = subprocess.run(command, cwd=busy_installation.folder, capture_output=True, text=True)

    assert done.returncode in (0, 3), done.stderr  # the gate may refuse the candidate, or wait
    assert "Traceback" not in done.stderr
    assert "candidate, trained afresh" in done.stderr
    expected_version = done.stdout.split()[-1] if done.stdout else VERSIONS["live"]
    wait_until(lambda: live_version(busy_service) == expected_version)


def test_an_empty_store_is_rebuilt_from_the_log_and_the_old_event_log(store, tmp_path):
    with upgraded(tmp_path, store, with_counts=False) as emptied:
        emptied.run("backfill", emptied.config)
        with emptied.serve() as server:
            assert_counts(server)
            assert_catalogue(server)
            assert_duplicates(server)
            assert_waiting_click_joins(server)


def test_a_migration_that_is_killed_at_any_step_is_finished_by_the_next(tmp_path, monkeypatch):
    installation = unpack(tmp_path)
    settings = Settings(model_store=str(installation.model_store), data_dir=installation.data_dir)
    with pytest.raises(InputError, match="clickprior migrate"):
        backfill(None, settings)
    writes = count(1)

    def dying(write):
        def cut_short(*arguments, **options):
            if next(writes) % 3 == 0:
                raise KeyboardInterrupt
            return write(*arguments, **options)

        return cut_short

    monkeypatch.setattr(History, "synced", dying(History.synced))
    monkeypatch.setattr(old_store, "empty", dying(old_store.empty))
    for kills in range(20):  # noqa: B007
        with suppress(KeyboardInterrupt):
            migrate(settings)
            break
    assert 0 < kills < 19
    with installation.serve() as server:
        assert_counts(server)
        assert_duplicates(server)
        assert_scores(server, "live")


@pytest.mark.parametrize("has_log", [True, False])
def test_a_user_is_erased_from_the_released_counts(tmp_path, has_log):
    installation = unpack(tmp_path)
    settings = Settings(model_store=str(installation.model_store), data_dir=installation.data_dir)
    migrate(settings)
    if has_log:
        backfill(load_config(installation.config), settings)
    user = REQUESTS[0]["user"]["id"]
    own = RECORDED["counts"][0]["user: user.id"]
    impressions, clicks = totals(settings)
    erase(settings, [user])
    assert own["impressions"] > 0
    assert totals(settings) == (impressions - own["impressions"], clicks - own["clicks"])


def test_a_stored_model_draws_around_its_scores(service):
    request = REQUESTS[0] | {"ads": REQUESTS[0]["ads"][:1] * 2000, "explore": True}
    answer = service.post("/score", request)
    assert len(set(answer["draws"])) > 1000
    assert sum(answer["draws"]) == pytest.approx(sum(answer["scores"]), rel=0.03)
