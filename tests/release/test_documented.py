"""The first release's documented commands and examples, run against today's code.

They run as they were written, but on a free port, with a shorter log, and with fewer visits to the ad server.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import polars as pl
import pytest

from clickprior.client import Client
from clickprior.errors import InputError, Unavailable
from clickprior.scorer import Scorer
from tests.release.released import FIXTURES, recorded, released_part, upgraded
from tests.support.processes import CLICKPRIOR, Process, free_port, wait_until

DOCUMENTED = tomllib.loads((FIXTURES / "documented.toml").read_text())
GUIDE = DOCUMENTED["your_own_log"]
VERSIONS = recorded()["versions"]
PYTHON = (sys.executable, "-c")
LOG_ROWS = 3000
VISITS = 200


class Terminal:
    """A shell in a folder, in which port 8000 stands for a free one."""

    def __init__(self, folder):
        port = free_port()
        self.folder = folder
        self.url = f"http://127.0.0.1:{port}"
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "CLICKPRIOR_PORT": str(port),
            "CLICKPRIOR_DEADLINE_MS": "5000",
        }

    def run(self, text, program=("bash", "-ec")):
        command = [*program, text.replace("http://127.0.0.1:8000", self.url)]
        environment = os.environ | self.environment
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def request(self, method, path, body=None):
        headers = {"Content-Type": "application/json"}
        return httpx.request(method, self.url + path, content=body, headers=headers, timeout=30, trust_env=False)

    def serve(self, text):
        server = Process(["bash", "-ec", text], self.folder / "output", self.folder, environment=self.environment)
        server.ready = lambda: self.request("GET", "/readyz").is_success
        return server


@pytest.fixture(scope="module")
def terminal(tmp_path_factory):
    """An empty folder in which "Your own log" has been followed as far as `clickprior serve`."""
    opened = Terminal(tmp_path_factory.mktemp("guide"))
    opened.run(GUIDE["prepare"].replace("--rows 30000", f"--rows {LOG_ROWS}"))
    with opened.serve(GUIDE["start"]):
        yield opened


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    """The release's models and Redis, for commands that are all given the same options."""
    with upgraded(tmp_path_factory.mktemp("operating"), "redis") as installed:
        yield installed


def assert_has(answer, released):
    assert released_part(answer, released) == released


def assert_scored(terminal, answer, ads):
    version = terminal.request("GET", "/model").json()["model_version"]
    assert_has(answer, {"model_version": version, "degraded": False})
    assert isinstance(answer["request_id"], str)
    assert len(answer["scores"]) == ads
    assert all(0 < score < 1 for score in answer["scores"])


def operating(name, **placeholders):
    """The arguments of a command from the operating page."""
    _, *words = shlex.split(DOCUMENTED["operating"][name])
    return [placeholders.get(word, word) for word in words]


def test_the_readmes_request(terminal):
    answer = json.loads(terminal.run(DOCUMENTED["readme"]["curl"]))
    assert answer.keys() >= json.loads(DOCUMENTED["readme"]["response"]).keys()
    assert_scored(terminal, answer, ads=2)


def test_the_guides_scoring_request(terminal):
    assert_scored(terminal, json.loads(terminal.run(GUIDE["score"])), ads=2)


def test_the_events_of_the_guide_and_of_the_http_page(terminal):
    """Both pages use one id, so the second pair of events repeats the first."""
    assert_has(json.loads(terminal.run(GUIDE["events"])), {"accepted": 2, "duplicates": 0})
    repeated = terminal.request("POST", "/events", DOCUMENTED["http"]["events"])
    assert_has(repeated.json(), {"accepted": 0, "duplicates": 2})


def test_the_guides_offline_scores(terminal):
    terminal.run(GUIDE["predict"])
    scores = pl.read_parquet(terminal.folder / "scores.parquet")["score"]
    assert len(scores) == LOG_ROWS
    assert scores.is_between(0, 1).all()


def test_the_http_pages_requests(terminal):
    bodies = DOCUMENTED["http"]
    assert_scored(terminal, terminal.request("POST", "/score", bodies["score"]).json(), ads=2)
    assert_has(terminal.request("PUT", "/ads", bodies["ads"]).json(), {"stored": 1})

    explained = terminal.request("POST", "/explain", bodies["explain"]).json()
    assert_scored(terminal, explained, ads=1)
    assert_has(explained, {"user": {"id": "u1"}, "ads": [{"id": "a1"}]})
    for party in (explained["user"], *explained["ads"]):
        assert 0 <= party["prior_share"] <= 1
        assert party["counts"]
        for count in party["counts"]:
            alpha, beta = count["prior"]
            non_clicks = count["impressions"] - count["clicks"]
            assert count["posterior"] == pytest.approx([alpha + count["clicks"], beta + non_clicks])


@pytest.mark.parametrize("path", ["/", "/docs", "/openapi.json", "/metrics", "/healthz", "/readyz"])
def test_the_http_pages_other_routes(terminal, path):
    assert terminal.request("GET", path).status_code == 200


def test_the_client_example(terminal):
    scores = json.loads(terminal.run(DOCUMENTED["python"]["client"], PYTHON))
    assert len(scores) == 2
    assert all(0 < score < 1 for score in scores)


def test_the_clients_errors(terminal):
    with Client(terminal.url) as client, pytest.raises(InputError):
        client.send([{"type": "impression", "id": "without-an-ad"}])
    with Client(f"http://127.0.0.1:{free_port()}") as client, pytest.raises(Unavailable):
        client.score({"id": "u1"}, ["a1"])


def test_the_scorer_example(terminal):
    printed = terminal.run(DOCUMENTED["python"]["scorer"], PYTHON)
    for name in ("key", "impressions", "clicks", "prior", "posterior"):
        assert f"{name}=" in printed


def test_the_scorer_has_the_clients_methods(tmp_path):
    request = recorded()["requests"][0]
    with upgraded(tmp_path, "sqlite") as installed, Scorer(installed.model_store, installed.data_dir) as scorer:
        assert scorer.score(**request).scores == pytest.approx(recorded()["live"]["scores"][0], abs=1e-6)
        assert scorer.put_ads([{"id": "a2", "topic": "3"}]).stored == 1
        assert scorer.send([{"type": "impression", "id": "i1", "ad": "a2"}]).accepted == 1


def test_the_example_ad_server(terminal):
    script = terminal.folder / "ad_server.py"
    script.write_text(DOCUMENTED["examples"]["ad_server"].replace("range(1000)", f"range({VISITS})"))
    printed = terminal.run(f"python ad_server.py {terminal.url}")
    shown = dict(re.findall(r"(\w+) +shown +(\d+) times", printed))
    assert shown.keys() == {"boots", "kettle", "sofa"}
    assert sum(map(int, shown.values())) == VISITS


def test_retraining_finds_its_config_and_waits_for_enough_impressions(terminal):
    options = "--fresh --window 1h --model-store model_store --data-dir data --event-log data/log".split()
    command = [*CLICKPRIOR, *operating("retrain_every"), *options]
    with Process(command, terminal.folder / "retraining.log", terminal.folder) as retraining:
        wait_until(lambda: "Nothing to do" in retraining.log.read_text() or retraining.process.poll() is not None, 120)
        assert retraining.process.poll() is None, retraining.log.read_text()


def test_backfill_takes_its_options(installation):
    options = ["--repair", "--overlap", "skip", "--dedupe-hours", 48, "--event-log", installation.data_dir / "log"]
    done = installation.run(*operating("backfill", CONFIG=installation.config), *options)
    assert "Counted 0 new rows" in done.stdout


def test_the_config_pages_example_and_comparison(installation):
    """A fixed batch size and one pass keep the five variants short."""
    config = installation.config.with_name("example.toml")
    config.write_text(DOCUMENTED["config"]["example"] + "[training]\nmax_epochs = 1\nbatch_size = 1024\n")
    _, *words = shlex.split(DOCUMENTED["config"]["compare"])
    arguments = [config if word == "clickprior.toml" else word for word in words]
    out = installation.folder / "comparison.json"

    table = installation.run(*arguments, "--seeds", 1, "--out", out).stdout

    for variant in ("name=fm", "name=dcn_v2", "hidden=256+128", "counts=none"):
        assert variant in table
    assert len(json.loads(out.read_text())) == 5


def test_the_commands_for_versions_beside_a_service_with_every_setting(installation):
    live, earlier = VERSIONS["live"], VERSIONS["earlier"]
    options = ["--host", "127.0.0.1", "--workers", 1, "--max-in-flight", 128, "--dedupe-hours", 48]
    options += ["--event-log", installation.data_dir / "log"]
    keys = {"CLICKPRIOR_API_KEY": "may-write", "CLICKPRIOR_SCORING_KEY": "may-score"}
    with installation.serve(*options, **keys) as server:
        assert server.http.get("/model").status_code == 401
        server.http.headers["Authorization"] = "Bearer may-score"
        assert server.http.post("/events", json={"events": []}).status_code == 403
        server.http.headers["Authorization"] = "Bearer may-write"
        assert server.send([])["accepted"] == 0

        def wait_for(role, released):
            wait_until(lambda: released_part(server.http.get("/model").json()[role], released) == released)

        for role, share in (("shadow", 0.1), ("canary", 0.05)):
            installation.run(*operating(role, VERSION=earlier))
            wait_for(role, {"version": earlier, "share": share})
            installation.run("models", role, "--off")
            wait_for(role, None)
        installation.run(*operating("promote", VERSION=earlier))
        wait_for("live", {"version": earlier, "backbone": "wide_deep"})
        installation.run(*operating("rollback"))
        wait_for("live", {"version": live, "backbone": "deepfm"})

    installation.run(*operating("prune"))
    listed = installation.run(*operating("list")).stdout
    assert re.search(rf"{live}\W+live", listed)
    assert earlier in listed
