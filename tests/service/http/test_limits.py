"""What one caller can make a worker hold or do."""

import asyncio
import json
import socket
from functools import partial

import httpx
import pytest
from fastapi import HTTPException

from clickprior.bodies import SLICE_BYTES, Listing
from clickprior.http import uploads
from clickprior.memo import Memo
from clickprior.schemas import MAX_BODY_BYTES, EventsRequest
from clickprior.scoring.request import ScoringRequest
from tests.support.logs import click, impression, logged_events, totals

NOW = 1_767_225_600


def names(count, value=1):
    return {f"n{number}": value for number in range(count)}


def call(server, path, body):
    return server.http.request("PUT" if path in ("/ads", "/users") else "POST", path, content=json.dumps(body))


@pytest.mark.parametrize(
    ("path", "body", "place", "limit"),
    [
        ("/score", {"ads": [], "user": names(1001, [[]])}, ["user"], "1,000 attributes"),
        ("/score", {"ads": [], "context": names(60_000)}, [], "1,000 attributes"),
        ("/score", {"ads": ["a1"] * 5000 + [names(1001)]}, ["ads", 5000], "1,000 attributes"),
        ("/score", {"ads": [1] * 10_001}, ["ads"], "10,000"),
        ("/score", {"ads": [], "timestamp": [0] * 100_000}, [], "10,000"),
        ("/score", {"ads": [], **names(9000)}, [], "n0"),
        ("/score", {"ads": ["a1"] * 5000 + [{"id": 1, "price": "x"}]}, ["ads", 5000, "price"], "number"),
        ("/score", {"ads": ["a1"], "timestamp": 0}, ["timestamp"], "1970"),
        ("/score", {"ads": [9007199254740993.0]}, ["ads", 0], "exact"),
        ("/explain", {"ads": [names(900)] * 10}, [], "65,536 bytes"),
        ("/ads", {"ads": [{"id": 1, **names(70, "x" * 4000)}]}, ["ads", 0], "262,144 bytes"),
        ("/ads", {"ads": [{"id": 1, "tags": r'["a", "\ud800"]'}]}, ["ads", 0, "tags"], "Unicode"),
        ("/users", {"users": [{"id": 1, "interests": r"{'\udc00': 1}"}]}, ["users", 0, "interests"], "Unicode"),
        ("/users", {"users": [{"id": 9007199254740993.0}]}, ["users", 0, "id"], "exact"),
        ("/events", {"events": [impression(1) | {"context": names(1001)}]}, ["events", 0, "context"], "1,000"),
        ("/events", {"events": [click(1, timestamp=0)]}, ["events", 0, "timestamp"], "1970"),
        ("/events", {"events": [click(1, timestamp="1970-01-01T00:00:00-08:00")]}, ["events", 0, "timestamp"], "1970"),
        ("/events", {"events": [click(1) | {"id": 9007199254740993.0}]}, ["events", 0, "id"], "exact"),
        ("/events", {"events": [*map(impression, range(900)), {"type": "click"}]}, ["events", 900, "id"], "required"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_refusal_names_the_place_and_the_limit_and_changes_nothing(server, path, body, place, limit):
    before, response = totals(server.settings), call(server, path, body)
    assert response.status_code == 422
    (problem,) = response.json()["detail"]
    assert problem["loc"] == ["body", *place] and limit in problem["msg"]
    assert totals(server.settings) == before


def test_a_large_request_has_the_answer_of_its_ads_alone(server):
    ads = [{"id": f"a{number % 90}", "tags": f"[{number % 7}, x]", f"other{number % 100}": 1} for number in range(2000)]
    whole = server.score({"id": "u1"}, [*ads, "stranger"], timestamp=NOW, explore=True)
    alone = server.score({"id": "u1"}, ads[::50], timestamp=NOW)
    assert whole["scores"][:2000:50] == pytest.approx(alone["scores"], rel=1e-5) and len(whole["draws"]) == 2001
    assert (whole["unknown_ads"], whole["missing"], len(whole["ignored"])) == (["stranger"], alone["missing"], 64)


def test_large_bodies_are_taken_in_slices_with_turns_between():
    ads = [{"id": number, "tags": "x" * 4000} for number in range(100)]
    parts = list(ScoringRequest.parse(json.dumps({"ads": ads}).encode()).parts())
    assert sum(len(part.ads) for part in parts) == 100
    assert max(sum(map(len, part.ads)) for part in parts) <= SLICE_BYTES

    async def order():
        seen, body = [], json.dumps({"events": list(map(click, range(600)))}).encode()
        async for first, _ in Listing.parse(EventsRequest, body):
            seen.append(first)
            asyncio.get_running_loop().call_soon(seen.append, "another request")
        return seen

    assert asyncio.run(order()) == [0, "another request", 250, "another request", 500, "another request"]


def test_stalled_uploads_are_bounded_and_timed_out_and_keep_no_small_one_out(monkeypatch):
    monkeypatch.setattr(uploads, "SILENCE_SECONDS", 0.05)
    reader = uploads.Uploads()

    async def status(size, stalls):
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": bytes(size), "more_body": stalls})
        try:
            reader.release(await reader.read(messages.get, 0))
        except HTTPException as refusal:
            return refusal.status_code
        return 200

    async def statuses():
        stalled, whole = (partial(status, MAX_BODY_BYTES - 1, stalls) for stalls in (True, False))
        return await asyncio.gather(*(stalled() for _ in range(6)), whole(), status(1000, False))

    for _ in range(2):  # so all that was held has been given back
        assert asyncio.run(statuses()) == [408] * 4 + [503] * 3 + [200]


def test_a_memo_keeps_to_its_bytes_and_tells_true_from_one():
    memo = Memo(repr, most_bytes=100_000)
    assert [memo[key] for key in (1, True, 1.0)] == ["1", "True", "1.0"]
    for number in range(100):
        assert memo[f"{number:10000}"] == repr(f"{number:10000}")
    assert 50_000 < sum(map(len, memo)) <= 100_000


def test_made_up_versions_take_few_keys_and_leave_the_live_one_its_totals(server):
    def keys():
        return set(server.redis.client.keys("*}g??????n*"))

    def live_impressions():
        return (server.http.get("/model").json()["live"]["outcomes"] or {}).get("impressions", 0)

    live = server.score({}, ["a1"])["model_version"]
    server.send([impression("versions", "versions", "versions")])
    before, shown = keys(), live_impressions()
    versions = [*(f"made-up-{number}" for number in range(500)), live]
    server.send([impression(f"of {v}", "versions", "versions", score=0.1, model_version=v) for v in versions])
    assert 0 < len(keys() - before) <= 65 and live_impressions() == shown + 1
    assert all(server.redis.client.ttl(key) > 0 for key in keys() - before)


@pytest.mark.parametrize("path", ["/model", "/metrics", "/healthz", "/"])
def test_without_keys_a_foreign_host_is_refused(server, path):
    hosts = ["rebound.example", "127.0.0.1.example:8000", "localhost:8000", "[::1]:8000"]
    statuses = [httpx.get(server.url + path, headers={"Host": host}, trust_env=False).status_code for host in hosts]
    assert statuses == [403, 403, 200, 200]


def test_an_ad_that_was_accepted_can_be_scored(server):
    assert call(server, "/ads", {"ads": [{"id": "escaped", "tags": r'["\ud800"]'}]}).is_success
    assert 0 < server.score({}, ["escaped"])["scores"][0] < 1


def test_an_impression_copies_little_of_a_large_entry(server):
    large = {"id": "large", "topic": "3", "brand": "b", **names(60, "x" * 4000)}
    assert call(server, "/ads", {"ads": [large]}).is_success
    server.send([impression("of a large ad", ad="large")])
    (logged,) = [event["ad"] for event in logged_events(server.settings) if event["id"] == "eof a large ad"]
    assert len(logged) < 5000 and {"topic", "brand"} <= json.loads(logged).keys()


def test_a_head_that_never_ends_is_cut_off(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nX: ")
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                connection.sendall(b"x" * 65_536)
