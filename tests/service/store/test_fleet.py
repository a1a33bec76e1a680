"""Cluster failover, Sentinel, Valkey and object storage, on real local servers."""

import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import fsspec
import pytest

from clickprior.client import Client
from clickprior.scorer import Scorer
from clickprior_training.backfill import backfill
from tests.conftest import serving, settings_in
from tests.service.models.test_pointer import assert_no_change_is_lost
from tests.support.logs import click, impression, tally, totals
from tests.support.processes import Process, Redis, cluster, free_port, program, run, wait_until


@contextmanager
def traffic(server):
    """Scores and events until the block ends. No score may fail, and every event is acknowledged in the end."""
    stop, acknowledged, degraded = threading.Event(), [], []

    def send(client):
        while not stop.wait(0.01):
            numbers = range(20 * len(acknowledged), 20 * len(acknowledged) + 20)
            acknowledged.append(
                client.send([*(impression(n, f"u{n % 99}", f"a{n % 7}") for n in numbers), click(numbers[0])])
            )

    def score(client):
        while not stop.wait(0.01):
            degraded.append(client.score({"id": f"u{len(degraded) % 99}"}, ["a1", "a2", "a3"]).degraded)

    def settles():
        sent, scored = len(acknowledged), len(degraded)
        wait_until(
            lambda: len(acknowledged) > sent + 10 and len(degraded) > scored + 10 and not any(degraded[-10:]), 60
        )

    with Client(server.url, timeout_seconds=30, retry_seconds=60) as client, ThreadPoolExecutor(2) as pool:
        running = [pool.submit(work, client) for work in (send, score)]
        try:
            settles()
            yield acknowledged, settles
        finally:
            stop.set()
            for work in running:
                work.result()


def test_a_cluster_moves_slots_and_loses_a_primary_under_load(trained, home):
    with cluster(home, replicas=1) as nodes:
        url = nodes[1].url
        backfill(trained[1], settings_in(home, url))
        before = totals(settings_in(home, url))
        with serving(home, url) as server, traffic(server) as (acknowledged, settles):
            source, target = (node.client.cluster("myid").decode() for node in (nodes[2], nodes[1]))
            move = f"--cluster reshard 127.0.0.1:{nodes[1].port} --cluster-from {source} --cluster-to {target}"
            move += " --cluster-slots 600"
            subprocess.run([program("redis-cli"), *move.split(), "--cluster-yes"], check=True, capture_output=True)
            settles()
            (replica,) = (node for node in nodes[3:] if node.client.info()["master_port"] == nodes[0].port)
            nodes[0].kill()
            wait_until(lambda: replica.client.info()["role"] == "master")
            settles()
        run("backfill", trained[0] / "clickprior.toml", "--repair", "--redis-url", url, cwd=home)
        assert totals(settings_in(home, url)) == (before[0] + 20 * len(acknowledged), before[1] + len(acknowledged))


@pytest.mark.parametrize("any_store", ["cluster"], indirect=True)
def test_one_ad_with_all_the_traffic_adds_little_to_its_node(any_store, shared_cluster, home):
    with Scorer(home / "model_store", home / "data", any_store.redis_url) as scorer:
        for node in shared_cluster:
            node.client.config_resetstat()
        for start in range(0, 3000, 100):
            scorer.send([impression(number, f"u{number}", "hot") for number in range(start, start + 100)])
    commands = [node.client.info()["total_commands_processed"] for node in shared_cluster]
    assert max(commands) - min(commands) < 3.3 * 3000  # its node takes three commands for each proof, and no more


def test_sentinel_fails_over_and_a_backfill_restores_what_the_replica_missed(trained, home):
    with (
        Redis(home, "--repl-diskless-sync-delay", 0) as primary,
        Redis(home, "--replicaof", "127.0.0.1", primary.port) as replica,
    ):
        wait_until(lambda: replica.client.info()["master_link_status"] == "up")
        watch = f"sentinel monitor counts 127.0.0.1 {primary.port} 1\nsentinel down-after-milliseconds counts 1000\n"
        (home / "sentinel.conf").write_text(watch)
        with Redis(home, "--sentinel", config=[home / "sentinel.conf"]) as sentinel:
            url = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/counts"
            backfill(trained[1], settings_in(home, url))
            with serving(home, url) as server, traffic(server) as (acknowledged, settles):
                wait_until(lambda: sentinel.client.sentinel_slaves("counts"))
                replica.client.config_set("masterauth", "wrong")  # so that it cannot reconnect, and falls behind
                primary.client.execute_command("CLIENT KILL TYPE replica")
                settles()
                primary.kill()
                wait_until(lambda: replica.client.info()["role"] == "master")
                settles()
            assert totals(settings_in(home, url))[0] < 19_200 + 20 * len(acknowledged)
            backfill(trained[1], settings_in(home, url))
            assert totals(settings_in(home, url))[0] == 19_200 + 20 * len(acknowledged)


@pytest.mark.skipif(not program("valkey-server"), reason="Valkey is not installed")
def test_valkey(home):
    with Redis(home, binary="valkey-server") as valkey, serving(home, valkey.url) as server:
        assert tally(server.send([click(1), impression(1), impression(1)])) == (2, 1)
        assert server.post("/explain", {"user": {"id": "u1"}, "ads": ["a1"]})["user"]["counts"][0]["clicks"] == 1


@pytest.fixture
def s3(tmp_path):
    """The environment that points at a local S3 server, and its file system."""
    if not program("weed"):
        pytest.skip("SeaweedFS is not installed")
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    options = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-s3",
        "-s3.port.iceberg=0",
        "-volume.max=20",
        "-master.volumeSizeLimitMB=64",
    ]
    command = [
        program("weed"),
        "server",
        f"-dir={tmp_path}",
        *options,
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    url, keys = (
        f"http://127.0.0.1:{ports['s3.port']}",
        {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret"},
    )
    with Process(command, tmp_path / "weed.log", tmp_path, environment=keys):
        system = fsspec.filesystem("s3", key="test", secret="test-secret", endpoint_url=url, use_listings_cache=False)
        wait_until(lambda: system.mkdirs("ctr", exist_ok=True) or system.pipe("ctr/ready", b"1"), 60, (Exception,))
        places = {"CLICKPRIOR_MODEL_STORE": "s3://ctr/models", "CLICKPRIOR_EVENT_LOG": "s3://ctr/log"}
        yield keys | places | {"AWS_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true"}, system


def segments(system):
    """The server keeps an emptied folder for a while, and lists it as an object."""
    return [path for path in system.find("ctr/log/events") if ".jsonl" in path]


def test_two_stateless_replicas_on_object_storage(log, tmp_path, s3, monkeypatch):
    environment, system = s3
    config = log.part(tmp_path, log.rows.head(19_200), "[training]\nmax_epochs = 1\n")
    system.put(str(tmp_path / "impressions.parquet"), "ctr/clicks/day-1.parquet")
    config.write_text(config.read_text().replace('"impressions.parquet"', '"s3://ctr/clicks/*.parquet"'))
    homes = [tmp_path / name for name in ("one", "two", "trainer")]
    for home in homes:
        home.mkdir()
    with Redis(tmp_path) as redis:
        environment |= {"CLICKPRIOR_REDIS_URL": redis.url}
        first = run("train", config, cwd=homes[2], **environment).stdout.split()[-1]
        with serving(homes[0], **environment) as one, serving(homes[1], **environment) as two:
            events = log.events(log.rows.slice(19_200))
            one.send(events[::2]), two.send(events[1::2])
            shutil.rmtree(homes[0] / "data")

            system.copy(f"ctr/models/{first}/manifest.json", "ctr/models/half/manifest.json")
            assert "is missing" in run("models", "promote", "half", cwd=homes[2], expect=1, **environment).stderr
            second = run("retrain", "--force", cwd=homes[2], **environment).stdout.split()[-1]
            wait_until(lambda: {replica.score({}, ["a1"])["model_version"] for replica in (one, two)} == {second})

            assert not segments(system)
            user = log.rows["user_id"].mode()[0]
            run("erase", "--user", user, cwd=homes[2], **environment)
            run("history", "prune", "--keep", "1d", cwd=homes[2], **environment)
            redis.client.flushall()
            run("backfill", cwd=homes[2], **environment)
            others = log.rows.filter(log.rows["user_id"] != user)
            assert totals(settings_in(tmp_path, redis.url)) == (others.height, others["clicked"].sum())
            before = len(segments(system))
            assert tally(two.send([impression(number) for number in range(10_000)])) == (10_000, 0)
            assert before < len(segments(system)) <= before + 2
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert_no_change_is_lost("s3://ctr/raced")
