import json
import socket
import time

import numpy as np
import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st

from clickprior.client import Client
from clickprior.errors import InputError
from clickprior.scorer import Scorer
from clickprior.store.watch import POLL_SECONDS
from tests.support.logs import click, impression, tally, totals
from tests.support.processes import wait_until

USER, NOW = {"id": "u1", "age": "2"}, {"timestamp": 1_767_225_600}
ADS = [f"a{number}" for number in range(100)]


def test_the_response_has_the_documented_shape(server):
    answer = server.score(USER, ["a1", {"id": "a2", "tags": ["3", "8"]}, {"id": "a3", "tags": {"3": 0.5}}])
    assert list(answer) == ["request_id", "model_version", "scores", "degraded", "missing"]
    assert len(answer["scores"]) == 3 and all(0 < score < 1 for score in answer["scores"])
    assert answer["degraded"] is False
    assert answer["model_version"] == server.http.get("/model").json()["live"]["version"]
    assert server.score({}, [])["scores"] == []
    assert len(server.score({}, [{"topic": 1}])["scores"]) == 1


def test_a_score_does_not_depend_on_the_other_ads(server):
    together = server.score(USER, ADS, **NOW)["scores"]
    assert len(set(together)) > 90
    assert server.score(USER, ADS[::-1] * 100, **NOW)["scores"] == pytest.approx(together[::-1] * 100, abs=1e-6)
    assert [server.score(USER, [ad], **NOW)["scores"][0] for ad in ADS[:9]] == pytest.approx(together[:9], abs=1e-6)


def test_spellings_of_one_value_score_alike(server):
    def score(age, timestamp=1_767_225_600):
        return server.score({"id": "u2", "age": age}, ["a1"], timestamp=timestamp)["scores"]

    assert score(3) == score(3.0) == score("3") == score("3", "2026-01-01T01:00:00+01:00") != score("003")


def test_inline_attributes_win_over_the_catalogue(server):
    def score(ad):
        return server.score(USER, [ad], **NOW)["scores"]

    bare = score("listed")
    assert server.http.put("/ads", json={"ads": [{"id": "listed", "topic": 1, "format": 2}]}).json() == {"stored": 1}
    assert bare != score("listed") == score({"id": "unlisted", "topic": 1, "format": 2})
    assert score("listed") == score({"id": "listed", "topic": None, "format": ""})
    assert score("listed") != score({"id": "listed", "topic": 4}) == score({"id": "unlisted", "topic": 4, "format": 2})


def test_a_new_ad_starts_at_its_prior_and_rises_with_its_clicks(server):
    ad = {"id": "newborn", "topic": 1}
    explained = server.post("/explain", {"user": USER, "ads": [ad, {"id": "twin", "topic": 1}]})
    assert explained["scores"][0] == pytest.approx(explained["scores"][1]) and explained["ads"][0]["prior_share"] == 1
    scores = explained["scores"][:1]
    for batch in (range(1000, 1020), range(1020, 1200)):
        server.send([impression(n, f"fan{n}", ad) for n in batch] + [click(n) for n in batch[::3]])
        scores += server.score(USER, [ad])["scores"]
    assert scores[0] < scores[1] < scores[2]
    counts = server.post("/explain", {"user": USER, "ads": [ad]})["ads"][0]["counts"][0]
    assert (counts["key"], counts["impressions"], counts["clicks"]) == ("ad.id", 200, 67)
    assert counts["posterior"] == pytest.approx(np.add(counts["prior"], [67, 133]))


def test_events_count_once_and_a_click_may_come_first(server):
    before = totals(server.settings)
    assert server.send([click(1)]) == {"accepted": 1, "duplicates": 0}
    assert tally(server.send([impression(1), impression(1), click(1), impression(2)])) == (2, 2)
    server.score(USER, ADS)
    assert np.subtract(totals(server.settings), before).tolist() == [2, 1]


def test_ids_above_2_to_the_53_stay_distinct(server):
    big = 2**64
    assert server.send([impression(0, big, id=big), impression(0, big, id=big + 1)])["accepted"] == 2
    seen = [
        server.post("/explain", {"user": {"id": user}, "ads": ["a1"]})["user"]["counts"][0]["impressions"]
        for user in (str(big), big + 1)
    ]
    assert seen == [2, 0]


def test_a_warm_request_makes_one_round_trip(server):
    def reads():
        return sum(
            stats["calls"] for name, stats in server.redis.client.info("commandstats").items() if "info" not in name
        )

    server.score(USER, ADS)
    before, started = reads(), time.monotonic()
    for number in range(12):
        server.score({"id": f"u{number}"}, ADS, context={"site": number})
        time.sleep(0.1)
    made, polls = reads() - before, int((time.monotonic() - started) / POLL_SECONDS) + 1
    assert 12 <= made <= 12 + 2 * polls  # a poll reads the metadata and then the heads


def test_misspelt_attributes_are_reported(server):
    answer = server.score({"id": "u1", "agee": 2}, [{"id": "a1", "topik": 1}], context={"sight": 1})
    assert answer["ignored"] == ["ad.topik", "context.sight", "user.agee"]
    assert server.send([impression(3, context={"sight": 1})])["ignored"] == ["context.sight"]
    wait_until(lambda: 'ignored_attributes_total{name="ad.topik"} 1.0' in server.http.get("/metrics").text)


@pytest.mark.parametrize(
    ("path", "body", "place"),
    [
        ("/score", '{"user": {"account_days": NaN}, "ads": []}', ["user", "account_days"]),
        ("/score", '{"user": {"account_days": 1e999}, "ads": []}', ["user", "account_days"]),
        ("/score", '{"user": {"account_days": "old"}, "ads": ["a"]}', ["user", "account_days"]),
        ("/score", '{"user": {"age": [1]}, "ads": ["a"]}', ["user", "age"]),
        ("/score", '{"ads": ["a", {"id": "b", "price": "free"}]}', ["ads", 1, "price"]),
        ("/score", '{"ads": ["a", {"id": "b", "tags": [[1]]}]}', ["ads", 1, "tags"]),
        ("/score", '{"ads": [{"id": [1]}]}', ["ads", 0, "id"]),
        ("/score", '{"ads": [true]}', ["ads", 0]),
        ("/score", '{"ads": [1e17]}', ["ads", 0]),
        ("/score", json.dumps({"ads": ["a" * 257]}), ["ads", 0]),
        ("/score", json.dumps({"ads": ["a"] * 10_001}), ["ads"]),
        ("/score", '{"ads": [], "timestamp": 1767225600000}', ["timestamp"]),
        ("/score", '{"ads": [], "usr": {}}', ["usr"]),
        ("/score", '{"ads": ["\\ud800"]}', []),
        ("/score", b'{"ads": ["\xff"]}', ["ads", 0]),
        ("/score", b'{"ads": [], "user": {"id": "\xff"}}', []),
        ("/score", '{"ads": [{"id": 1, "price": NaN}]}', ["ads", 0, "price"]),
        ("/score", '{"ads": [{"id": 1, "price": 1e999}]}', ["ads", 0, "price"]),
        ("/score", '{"ads": [' + "[" * 500 + "]" * 500 + "]}", ["ads", 0]),
        ("/score", "[" * 100_000, []),
        ("/events", json.dumps({"events": [impression(7), impression(8, timestamp=4e9)]}), ["events", 1, "timestamp"]),
        ("/events", json.dumps({"events": [impression(7), click(7, timestamp=1.7e12)]}), ["events", 1, "timestamp"]),
        ("/events", json.dumps({"events": [impression(7), impression(8, ad="")]}), ["events", 1, "ad"]),
        ("/events", json.dumps({"events": [impression(7), {"type": "view", "id": 1}]}), ["events", 1]),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_request_names_its_field_and_changes_nothing(server, path, body, place):
    before = totals(server.settings)
    response = server.http.post(path, content=body)
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["body", *place])
    assert totals(server.settings) == before


def test_a_huge_body_is_refused_before_it_is_sent(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999999\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert server.http.post("/score", content=(b" " * 2**20 for _ in range(17))).status_code == 413


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from(["[1", "[{}]", "{1}", "inf", 10**400]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=150)
@given(
    st.sampled_from(["id", "age", "account_days", "interests"]),
    st.sampled_from(["id", "topic", "price", "tags"]),
    VALUES,
)
def test_no_value_gives_a_500_or_a_score_that_is_not_a_probability(server, user_field, ad_field, value):
    for user, ad in (({user_field: value}, "fuzz"), ({}, {"id": "fuzz", ad_field: value})):
        event = {"type": "impression", "id": repr((user, ad))[:200], "user": user, "ad": ad}
        assert server.http.post("/events", content=json.dumps({"events": [event]})).status_code in (200, 422)
        response = server.http.post("/score", content=json.dumps({"user": user, "ads": [ad]}))
        assert response.status_code == 422 or 0 <= response.json()["scores"][0] <= 1


def test_the_openapi_examples_work_and_responses_match_the_schema(server):
    schema, checks = schemathesis.openapi.from_url(f"{server.url}/openapi.json"), schemathesis.checks
    checks.load_all_checks()
    for path, methods in schema.raw_schema["paths"].items():
        for method, operation in methods.items():
            if body := operation.get("requestBody"):
                (example,) = body["content"]["application/json"]["schema"]["examples"]
                answer = server.http.request(method, path, json=example)
                assert answer.status_code == 200 and "ignored" not in answer.json()

            @settings(max_examples=25)
            @given(
                st.one_of(
                    [schema[path][method].as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]
                )
            )
            def conforms(case):
                case.call_and_validate(checks=[checks.not_a_server_error, checks.response_schema_conformance])

            conforms()


def test_the_client_and_the_in_process_scorer_agree(server):
    own = server.settings
    with Client(server.url) as client, Scorer(own.model_store, own.data_dir, own.redis_url) as scorer:
        for number, caller in enumerate((client, scorer)):
            assert caller.put_ads([{"id": "typed", "price": np.float32(2), "topic": float("nan")}]).stored == 1
            assert caller.send([impression(50, "typed", "typed")]).duplicates == number
            with pytest.raises(InputError, match="price"):
                caller.score(USER, [{"id": "x", "price": "free"}])
        assert client.score(USER, ADS[20:], {"site": 1}, **NOW).scores == pytest.approx(
            scorer.score(USER, ADS[20:], {"site": 1}, **NOW).scores
        )
