"""Metrics, logs and the status page."""

import json
import os
import re
import signal
import subprocess

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from clickprior_training.backfill import backfill
from tests.conftest import serving, settings_in
from tests.support.logs import click, impression
from tests.support.processes import ROOT, Redis, program, wait_until

MONITORING = ROOT / "deploy" / "monitoring"


def metric(server, name, **labels):
    text = httpx.get(f"{server.url}/metrics", trust_env=False).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(s.value for s in samples if s.name == f"clickprior_{name}" and labels.items() <= s.labels.items())


def test_metrics_add_up_over_workers_and_their_restarts(home):
    with serving(home, None, "--workers", "2") as server:
        for total in (30, 60):
            for _ in range(30):
                wait_until(lambda: httpx.post(f"{server.url}/score", json={"ads": ["a1", "x"]}, trust_env=False))
            wait_until(lambda: metric(server, "requests_total", route="/score", status="200") == total)  # noqa: B023
            assert metric(server, "latency_seconds_count", stage="/score") == total
            assert metric(server, "ads_scored_total") == 2 * total
            old = wait_until(lambda: len(server.workers()) == 2 and server.workers())
            for worker in old:
                os.kill(worker, signal.SIGKILL)
            wait_until(lambda: set(old).isdisjoint(server.workers()) and server.ready(), 60)  # noqa: B023
        assert (
            metric(server, "unknown_values_total", kind="user")
            == metric(server, "sampled_values_total", kind="user")
            > 0
        )


def test_the_dashboard_and_the_alerts_use_metrics_that_exist(server):
    version = server.score({}, ["a1"])["model_version"]
    server.send([impression("m", score=0.1, model_version=version), click("m")])
    text = server.http.get("/metrics").text
    used = {name for path in MONITORING.iterdir() for name in re.findall(r"clickprior_\w+", path.read_text())}
    assert len(used) > 10
    assert used <= set(re.findall(r"^clickprior_\w+", text, re.MULTILINE))


@pytest.mark.skipif(not program("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_config_the_alerts_and_the_dashboards_queries(tmp_path):
    subprocess.run([program("promtool"), "check", "config", MONITORING / "prometheus.yml"], check=True)
    queries = [
        t["expr"]
        for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]
        for t in panel["targets"]
    ]
    rules = [{"record": f"q{n}", "expr": query.replace("$__rate_interval", "1m")} for n, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    subprocess.run([program("promtool"), "check", "rules", tmp_path / "rules.yml"], check=True)


def test_logs_are_json_and_carry_the_request_id(server):
    response = server.http.post("/score", json={}, headers={"X-Request-ID": "mine-1"})
    assert response.headers["x-request-id"] == "mine-1"
    assert any(json.loads(line).get("request_id") == "mine-1" for line in server.log.read_text().splitlines())


def test_the_status_page(home, page):
    markup = "<img src=x onerror=alert(1)>"
    with serving(home, CLICKPRIOR_API_KEY="sesame") as server:
        version = server.http.get("/readyz").json()["model_version"]
        page.goto(server.url)
        page.get_by_text("This service needs a key").wait_for()
        assert version not in page.inner_text("body")
        page.keyboard.type("wrong\n")  # into the field, which has the focus
        page.get_by_text("That key is wrong").wait_for()
        page.get_by_placeholder("API key").fill("sesame")
        page.get_by_role("button", name="Unlock").click()
        with page.expect_popup() as report:
            page.get_by_role("link", name=version).click()
        report.value.locator("svg").first.wait_for()
        page.get_by_label("Request").fill(json.dumps({"user": {"id": markup, markup: 1}, "ads": ["a1", markup]}))
        page.get_by_role("button", name="Score").click()
        page.get_by_text(f"User {markup}").wait_for()
        assert page.locator("#why svg").count() == 2 + 2 * 4
        assert "100% of its embedding is prior" in page.inner_text("#why")
        page.get_by_label("Request").fill('{"ads": [null]}')
        page.get_by_role("button", name="Score").click()
        page.get_by_text("body.ads.0").wait_for()
    assert page.problems == []
    assert all(url.startswith((server.url, "data:")) for url in page.urls)


def test_gauges_show_a_tail_that_waits_and_a_store_that_is_emptied(home):
    def gauges():
        lines = (line.split() for line in server.http.get("/metrics").text.splitlines())
        found = {words[0]: words[-1] for words in lines}
        return [float(found[f"clickprior_{name}"]) > 0 for name in ("store_behind", "tail_bytes", "tail_age_seconds")]

    with Redis(home) as redis, serving(home, redis.url) as server:
        wait_until(lambda: metric(server, "store_up") == 1)
        assert gauges() == [False, False, False]
        server.send([impression(1)])
        redis.client.flushall()
        wait_until(lambda: gauges() == [True, True, True])
        backfill(None, settings_in(home, redis.url))
        wait_until(lambda: gauges() == [False, False, False])
        assert not server.score({}, ["a1"])["degraded"]
        redis.kill()
        assert "clickprior_store_up 0.0" in server.http.get("/metrics").text
