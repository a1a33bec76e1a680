"""The status page and /docs in Chromium. The page's clock stands still, and a test moves it a poll at a time."""

import json
import re
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from clickprior.http.metrics import Metrics, Upkeep
from clickprior.meter import Meter
from clickprior.schemas import Compared, Comparison, Difference, Differences, Hold, ModelResponse, Outcomes
from tests.conftest import chromium
from tests.support.processes import wait_until

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
expect.set_options(timeout=30_000)
_COUNT_POLLS = """{
  const later = setTimeout;
  window.polls = 0;
  window.setTimeout = (work, delay) => { window.polls += delay === 1000; return later(work, delay); };
}"""


class Staged:
    """The real page, whose polls get what a test sets, as the service's own code renders it."""

    def __init__(self, page, server):
        self.page, self.model = page, ModelResponse.model_validate(server.http.get("/model").json())
        self.model.live.outcomes = None
        self.store_up, self.store_behind, self.fault = True, False, None
        self.restart()
        page.clock.install(time=NOON.timestamp() - 1000)
        page.clock.pause_at(NOON)
        page.add_init_script(_COUNT_POLLS)
        page.route(re.compile("/(model|metrics)$"), self._answer)
        page.goto(server.url)
        self._wait_for_poll(0)

    def restart(self):
        self.meter = Meter()
        self.metrics = Metrics(self.meter)

    def _answer(self, route):
        if self.fault:
            self.fault(route)
        elif route.request.url.endswith("/model"):
            route.fulfill(body=self.model.model_dump_json())
        else:
            route.fulfill(body=self.metrics.render(self.model, Upkeep(self.store_up, self.store_behind)))

    def _wait_for_poll(self, polls):
        wait_until(lambda: self.page.evaluate("polls") > polls)

    def poll(self, scored_seconds=(), milliseconds=1000):
        self.meter.seconds["/score"] += scored_seconds
        polls = self.page.evaluate("polls")
        self.page.clock.run_for(milliseconds)
        self._wait_for_poll(polls)

    def text(self, selector):
        return self.page.inner_text(selector)

    def heights(self, selector):
        """Of a chart's line, from 0 to 100."""
        path = self.page.locator(selector).last.get_attribute("d")
        return [100 - round(float(y)) for y in re.findall(r"L[^,]+,([^LM]+)", path)]


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def staged(page, server):
    yield Staged(page, server)
    assert page.problems == []


def outcomes(clicks):
    figures = {"log_loss": 0.1, "calibration": 1, "recent_calibration": 1}
    return Outcomes(impressions=50 * clicks, clicks=clicks, predicted_clicks=clicks, **figures)


def with_trials(model):
    model.canary = model.live.model_copy(update={"version": "20260301-090000-c0de", "share": 0.004})
    model.live.share, model.rollback_target = 0.996, "20260220-090000-01d0"
    model.hold = Hold(since=NOON.timestamp() - 60, version="20260228-090000-0bad")
    figures = {"impressions": 9000, "clicks": 180, "click_rate": 0.02, "calibration": 1.02}
    model.comparisons = [
        Comparison(
            role="canary",
            since=NOON.timestamp() - 7200,
            live=Compared(version=model.live.version, log_loss=0.295, **figures),
            tried=Compared(version=model.canary.version, log_loss=0.267, **figures),
            differences=Differences(log_loss=Difference(estimate=-0.028, low=-0.04, high=-0.016)),
            verdict="The canary is better.",
        )
    ]


def test_a_service_that_is_stopped_hung_or_behind_a_failing_proxy_is_down(staged):
    faults = [
        (lambda route: route.abort(), 1000, "12:00:02 UTC: it cannot be reached"),
        (
            lambda route: route.fulfill(status=502, body="<h1>Bad Gateway"),
            1000,
            "12:00:06 UTC: its address answers with HTTP 502",
        ),
        (lambda route: route.fulfill(body="<h1>Sign in"), 1000, "12:00:10 UTC: something else answers"),
        (lambda route: None, 6000, "12:00:14 UTC: it gives no answer within 5 seconds"),
    ]
    for fault, milliseconds, told in faults:
        staged.poll([0.001] * 7)
        assert "7 requests a second" in staged.text("#traffic")
        staged.fault = fault
        staged.poll(milliseconds=milliseconds)
        staged.poll(milliseconds=milliseconds)
        assert f"down since 2026-03-01 {told}" in staged.text("#problem")
        assert "– requests a second" in staged.text("#traffic")
        assert (staged.page.title(), staged.page.locator(".stale").count()) == ("Down: clickprior", 1)
        staged.fault = None
        staged.poll()
        assert (staged.text("#problem"), staged.page.locator(".stale").count()) == ("", 0)


def test_latency_over_a_restart_an_idle_second_and_refusals(staged):
    staged.restart()
    staged.poll([0.0009] * 5000)  # before the period that the page has watched
    staged.poll([0.015] * 10)
    staged.restart()
    staged.poll([0.0009] * 3)
    staged.meter.counts["requests", "/score", 422] += 3
    staged.meter.counts["requests", "/events", 422] += 1
    staged.meter.counts["requests", "/model", 401] += 9
    staged.poll([0.015] * 10)
    assert "15 ms\np99 ≤ 20 ms over the last 4 s" in staged.text("#latency")
    assert staged.text("#traffic").endswith("over the last 4 s\nRefused in that time: 4 invalid (422)")
    staged.poll()
    assert "Idle" in staged.text("#latency")
    assert staged.heights("#latency path") == [100, 100]
    staged.poll([3.0])
    assert "p99 > 2,000 ms" in staged.text("#latency")


def test_clicks_over_a_promotion_and_a_store_that_fails(staged):
    assert "No scored impressions yet" in staged.text("#clicks")
    for version, clicks in [("old", 900), ("old", 901), ("new", 2), ("new", 4), ("new", 10)]:
        staged.model.live.version, staged.model.live.outcomes = version, outcomes(clicks)
        staged.poll()
    assert staged.heights("#clicks path") == [0, 25, 100]
    assert "over the last 2 s" in staged.text("#clicks")
    staged.model.live.outcomes, staged.store_up = None, False
    staged.poll()
    assert "The store does not answer" in staged.text("#warnings")
    assert "Unknown" in staged.text("#clicks")
    staged.store_up = staged.store_behind = True
    staged.poll()
    assert "behind the history" in staged.text("#warnings")
    assert "Unknown" in staged.text("#clicks")


def test_trials_and_an_explanation_fit_a_phone(staged):
    page = staged.page
    with_trials(staged.model)
    staged.poll()
    for told in ("99.6% of users", "0.4% of users", "rollback target\t20260220-090000-01d0"):
        assert told in staged.text("#versions")
    assert "20260228-090000-0bad was rolled back at 2026-03-01 11:59:00 UTC" in staged.text("#warnings")
    for told in (
        "since 2026-03-01 10:00:00 UTC",
        "The canary is better.",
        "2%\t0.2950",
        "2%\t0.2670",
        "−0.0400 to −0.0160",
    ):
        assert told in staged.text("#comparisons")

    page.set_viewport_size({"width": 390, "height": 800})
    page.get_by_label("Request").fill(json.dumps({"user": {"id": "u" * 200}, "ads": [{"id": "שלום", "topic": 3}]}))
    page.get_by_role("button", name="Score").click()
    expect(page.locator("#why")).to_contain_text(f"Answered by version {staged.model.live.version}")
    assert "ad.topic × user.id\n3 × uuu" in staged.text("#why")
    assert re.fullmatch(r"ad.topic 3\s+[+−]\d\.\d\d", staged.text(".factor"))
    assert (
        page.evaluate("Math.max(...[...document.querySelectorAll('body *')].map(e => e.getBoundingClientRect().right))")
        <= 390
    )
    name, score = (page.locator(f".big:has(.score) {part}").bounding_box() for part in ("bdi", ".score"))
    assert name["x"] + name["width"] < score["x"]


def test_every_input_can_be_shown(page, server):
    page.goto(server.url)
    page.get_by_label("Request").fill('{"user": {"id": "u1"}, "ads": ["a1"]}')
    page.get_by_role("button", name="Score").click()
    expect(page.locator(".factor")).to_have_count(7)
    page.get_by_label("every input").check()
    expect(page.locator("#why")).not_to_contain_text(" more")
    assert page.locator(".factor", has_text=re.compile("^ad.price ")).count() == 1


def test_the_api_page_needs_no_other_host(page, server):
    page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
    page.goto(f"{server.url}/docs")
    expect(page.locator('[data-path="/explain"]')).to_be_visible()
    assert page.problems == []
    assert all(url.startswith((server.url, "data:")) for url in page.urls)
