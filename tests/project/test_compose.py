"""The compose file, checked by docker-compose, and its commands run as plain processes."""

import json
import subprocess

import httpx
import pytest
import yaml

from tests.conftest import settings_in
from tests.support.logs import impression, totals
from tests.support.processes import CLICKPRIOR, ROOT, Process, Redis, Server, program, run, wait_until

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


@pytest.mark.skipif(not program("docker-compose"), reason="docker-compose is not installed")
def test_the_file_is_valid_and_publishes_on_loopback_only():
    def services(*options):
        command = [program("docker-compose"), *options, "config", "--format", "json"]
        return json.loads(subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout)["services"]

    assert set(services()) == {"redis", "trainer", "service", "backfill"}
    assert {port["host_ip"] for own in services("--profile", "*").values() for port in own.get("ports", [])} == {
        "127.0.0.1"
    }


def test_the_commands_give_a_score_heal_a_lost_redis_and_train_nothing_twice(tmp_path):
    with Redis(tmp_path, *SERVICES["redis"]["command"][1:]) as redis:
        assert redis.client.config_get("appendonly", "appendfsync", "maxmemory-policy") == {
            "appendonly": "yes",
            "appendfsync": "everysec",
            "maxmemory-policy": "noeviction",
        }
        environment = dict.fromkeys(SERVICES["trainer"]["environment"], "") | {"CLICKPRIOR_REDIS_URL": redis.url}
        assert "Trained" in run(*SERVICES["trainer"]["command"], cwd=tmp_path, **environment).stderr
        assert "live already" in run(*SERVICES["trainer"]["command"], cwd=tmp_path, **environment).stderr
        command, *options = (part.replace("0.0.0.0", "127.0.0.1") for part in SERVICES["service"]["command"])
        with Server(tmp_path, *options, "--deadline-ms", 5000, command=command, **environment) as server:
            answer = httpx.post(f"{server.url}/explain", json={"ads": ["a1", "a2"]}, trust_env=False).json()
            assert not answer["degraded"] and answer["user"]["counts"] and len(set(answer["scores"])) == 2

            settings = settings_in(tmp_path, redis.url)
            impressions, clicks = totals(settings)
            server.send([impression(1)])
            redis.client.flushall()
            wait_until(lambda: server.score({}, ["a1"])["degraded"])
            repeating = [*CLICKPRIOR, *SERVICES["backfill"]["command"]]
            with Process(repeating, tmp_path / "backfill.log", tmp_path, environment=environment):
                wait_until(lambda: not server.score({}, ["a1"])["degraded"])
            assert totals(settings) == (impressions + 1, clicks)
        assert "Nothing to do" in run(*SERVICES["retrain"]["command"][:1], cwd=tmp_path, **environment).stderr


def test_the_kubernetes_manifest_runs_commands_that_exist():
    service, _, backfill, job = yaml.safe_load_all((ROOT / "deploy" / "fleet" / "kubernetes.yml").read_text())
    for pod in (
        service["spec"]["template"],
        backfill["spec"]["template"],
        job["spec"]["jobTemplate"]["spec"]["template"],
    ):
        assert "Usage" in run(*pod["spec"]["containers"][0]["args"], "--help").stdout
