"""Real Redis, real processes, and a proxy that delays and drops replies."""

import asyncio
import os
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from clickprior.client import Client
from clickprior.http.admission import Admission
from clickprior.models.loader import KEPT_COPIES, Loader
from clickprior.models.model_store import ModelStore
from clickprior.models.pointer import Pointer
from clickprior.scorer import Scorer
from clickprior.store import names
from clickprior_training.backfill import backfill
from tests.conftest import serving, settings_in
from tests.support.logs import click, impression, logged_events, tally, totals
from tests.support.processes import Redis, Server, free_port, run, wait_until
from tests.support.proxy import Proxy

DURABLE = "--appendonly yes --appendfsync always --maxmemory-policy noeviction".split()
NOW = {"timestamp": 1_767_225_600}


def logged_ids(home):
    return {event["id"] for event in logged_events(settings_in(home))}


def test_scoring_goes_on_while_redis_is_paused_down_or_full(trained, home):
    with Redis(home, *DURABLE) as redis:
        backfill(trained[1], settings_in(home, redis.url))
        with Server(home, "--redis-url", redis.url) as server:

            def score():
                return server.score({"id": "u1"}, ["a1", "a2"], **NOW)

            def refuses_events():
                response = server.http.post("/events", json={"events": [impression(1)]})
                return (response.status_code, response.headers.get("retry-after")) == (503, "1")

            healthy = wait_until(lambda: not (answer := score())["degraded"] and answer["scores"])
            for fail, mend in (
                (lambda: redis.signal(signal.SIGSTOP), lambda: redis.signal(signal.SIGCONT)),
                (redis.kill, redis.start),
            ):
                fail()
                answer = score()
                assert (
                    answer["degraded"] and len(set(answer["scores"])) == 2 and all(0 < s < 1 for s in answer["scores"])
                )
                explored = server.post("/score", {"ads": ["a1"] * 500, "explore": True})
                assert sum(explored["draws"]) == pytest.approx(sum(explored["scores"]), rel=0.15)
                assert refuses_events() and server.http.get("/readyz").is_success
                mend()
                assert wait_until(lambda: not (answer := score())["degraded"] and answer["scores"]) == healthy
            redis.client.config_set("maxmemory", 1)
            assert refuses_events() and wait_until(lambda: not score()["degraded"])
            redis.client.config_set("maxmemory", 0)
            assert server.send([impression(1)])["accepted"] == 1


def test_the_service_starts_without_redis(home):
    redis = Redis(home)
    with serving(home, redis.url) as server:
        assert server.score({"id": "u1"}, ["a1"])["degraded"]
        with redis:
            assert not server.score({"id": "u1"}, ["a1"])["degraded"]


def test_totals_are_exact_through_lost_replies_repeats_and_kills(home):
    shown = 80_000
    batches = [
        [
            event
            for n in range(start, start + 200)
            for event in [impression(n, f"u{n % 5000}", f"a{n % 97}"), click(n)][: 1 + (n % 4 == 0)]
        ]
        for start in range(0, shown, 200)
    ]
    with (
        Redis(home, *DURABLE) as redis,
        Proxy(redis.port) as proxy,
        serving(home, proxy.url, "--workers", "2") as server,
    ):
        proxy.drop_share, sent = 0.03, []
        with Client(server.url, retry_seconds=120, timeout_seconds=30) as client, ThreadPoolExecutor(3) as pool:
            twice = [batch for number, batch in enumerate(batches) for _ in range(1 + (number % 5 == 0))]
            sending = [pool.submit(lambda batch: sent.append(client.send(batch)), batch) for batch in twice]
            try:
                for progress, victim in ((50, server), (150, redis), (250, server), (350, redis)):
                    wait_until(lambda: len(sent) >= progress, 120)  # noqa: B023
                    victim.kill()
                    victim.start()
                for future in sending:
                    future.result()
            finally:
                pool.shutdown(cancel_futures=True)
        assert proxy.dropped > 10
        assert totals(settings_in(home, redis.url)) == (shown, shown / 4)
    assert len(logged_ids(home)) == shown


def test_a_late_reply_never_goes_to_another_user(trained, home):
    users = [{"id": f"u{number}"} for number in range(40)]
    with Redis(home) as redis, Proxy(redis.port) as proxy:
        backfill(trained[1], settings_in(home, redis.url))
        with Server(home, "--redis-url", proxy.url) as server, ThreadPoolExecutor(4) as pool:

            def score(user):
                return server.score(user, ["a1"], **NOW)

            own = [wait_until(lambda: not (a := score(user))["degraded"] and a["scores"]) for user in users]  # noqa: B023
            degraded = []
            for proxy.delay_seconds, proxy.drop_share in [(0.03, 0), (0, 0), (0.017, 0.2), (0, 0.2)] * 2:
                for answer, expected in zip(pool.map(score, users), own, strict=True):
                    degraded.append(answer["degraded"])
                    assert answer["degraded"] or answer["scores"] == expected
            assert 0 < sum(degraded) < len(degraded)


def test_the_queue_is_short_for_as_long_as_the_overload_lasts():
    admission = Admission(128)

    def admitted(second, arrivals):
        admission.in_flight = 0
        for _ in range(arrivals):
            admission.in_flight += admission.admits(second)
        return admission.in_flight

    assert [admitted(0.11 * turn, n) for turn, n in enumerate([140, 500, 500, 500, 8, 100])] == [128, 128, 8, 8, 8, 100]
    assert [admitted(1, 500), admitted(9, 100)] == [128, 100]


def test_excess_requests_are_shed_and_sigterm_drains_the_rest(home):
    with Redis(home) as redis, serving(home, redis.url, "--max-in-flight", "4") as server:

        async def flood():
            async with httpx.AsyncClient(base_url=server.url, trust_env=False, timeout=30) as client:
                redis.signal(signal.SIGSTOP)
                calls = [asyncio.create_task(client.post("/score", json={"ads": ["a1"]})) for _ in range(20)]
                while sum(call.done() for call in calls) < 16:
                    await asyncio.sleep(0.01)
                server.process.terminate()
                await asyncio.sleep(0.3)
                redis.signal(signal.SIGCONT)
                return await asyncio.gather(*calls)

        responses = asyncio.run(flood())
        assert (
            sorted((r.status_code, r.headers.get("retry-after")) for r in responses)
            == [(200, None)] * 4 + [(503, "1")] * 16
        )
        assert server.process.wait(10) == 0


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_refuses_events_and_loses_none_that_it_acknowledged(home):
    """A limit on file size fails a write part of the way through, as a full disk does."""
    with Redis(home) as redis, serving(home, redis.url) as server:
        acknowledged, statuses = set(), []
        for limit in (100_000, resource.RLIM_INFINITY):
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            for _ in range(20):
                events = [impression(len(statuses) * 100 + number) for number in range(100)]
                statuses.append(server.http.post("/events", json={"events": events}).status_code)
                acknowledged |= {event["id"] for event in events if statuses[-1] == 200}
        assert 503 in statuses[:20] and set(statuses[20:]) == {200}
        assert acknowledged <= logged_ids(home)
        assert totals(settings_in(home, redis.url))[0] == len(acknowledged)


def test_the_embedded_store_survives_a_kill(home):
    with serving(home) as server:
        server.send([impression(1), click(1)])
        server.kill()
        assert tally(server.start().send([impression(1), click(1), impression(2)])) == (1, 2)
    assert totals(settings_in(home)) == (2, 1)


def test_a_redis_that_may_evict_is_noticed_and_one_that_has_is_not_trusted_until_it_is_rebuilt(home):
    with Redis(home) as redis, serving(home, redis.url) as server:
        server.send([impression(number, f"u{number}") for number in range(2000)])
        backfill(None, settings_in(home, redis.url))
        assert "clickprior_store_may_evict 0.0" in server.http.get("/metrics").text
        redis.client.config_set("maxmemory-policy", "volatile-lru", "maxmemory", "1gb")
        wait_until(lambda: "clickprior_store_may_evict 1.0" in server.http.get("/metrics").text)
        assert not server.score({}, ["a1"])["degraded"] and "noeviction" in server.log.read_text()
        redis.client.config_set("maxmemory", 1)
        wait_until(lambda: redis.client.info("stats")["evicted_keys"])
        redis.client.config_set("maxmemory", 0)
        wait_until(lambda: "backfill --rebuild" in server.log.read_text())
        assert server.score({}, ["a1"])["degraded"]
        backfill(None, settings_in(home, redis.url), rebuild=True)
        wait_until(lambda: not server.score({}, ["a1"])["degraded"])


def test_a_worker_starts_from_its_copy_while_s3_is_unreachable(home):
    s3 = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}
    s3 |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}", "AWS_MAX_ATTEMPTS": "1"}
    models, copies = ModelStore(str(home / "model_store")), home / "data" / "models"
    live = Loader(models, copies).load(models.pointer().live)
    models.location = "s3://ctr/models"
    Loader(models, copies).remember(live)
    with serving(home, None, "--model-store", models.location, **s3) as server:
        assert server.score({}, ["a1"])["model_version"] == live.version
        assert "s3://ctr/models" in server.http.get("/model").json()["refused"]["pointer"]
    assert "S3 failed" in run("models", "list", "--model-store", models.location, cwd=home, expect=1, **s3).stderr


def test_a_replacement_that_cannot_start_ends_the_server_with_an_error(home):
    with Redis(home) as redis, serving(home, redis.url, "--workers", "2") as server:
        wait_until(lambda: server.log.read_text().count("startup complete") == 2, 60)
        redis.client.set(names.METADATA, '{"format_version": 99}')
        os.kill(server.workers()[0], signal.SIGKILL)
        assert server.process.wait(90) == 1 and "could not start" in server.log.read_text()


def test_working_copies_do_not_pile_up_with_shadows(home):
    models, copies = ModelStore(str(home / "model_store")), home / "data" / "models"
    live = models.pointer().live
    with Scorer(home / "model_store", home / "data") as scorer:
        for number in range(KEPT_COPIES + 2):
            shutil.copytree(home / "model_store" / live, home / "model_store" / (shadow := f"shadow-{number}"))
            models.point(Pointer(live=live, shadow=shadow, shadow_share=0.1))
            wait_until(lambda: (info := scorer.model().shadow) and info.version == shadow)
        wait_until(lambda: len(list(copies.glob("*@*"))) == KEPT_COPIES + 1)
    assert any(copies.glob(f"{live}@*"))


@pytest.mark.parametrize("cache", ["/proc/nowhere", ""])
def test_kernels_run_with_no_folder_to_cache_them_in(cache, tmp_path):
    check = "from clickprior.bodies import count_pieces as c; assert c(b'[1,2]') == 1 and c.stats.cache_path is None"
    environment = os.environ | {"XDG_CACHE_HOME": cache, "HOME": "no-home"}
    subprocess.run([sys.executable, "-c", check], env=environment, cwd=tmp_path, check=True)
    assert not any(tmp_path.iterdir())
