"""Pair values and positions, from a request to its impression."""

import asyncio
import json

import pytest
from scipy.special import expit, logit

from clickprior.errors import FieldError
from clickprior.scorer import Scorer
from clickprior.scoring.request import ScoringRequest
from clickprior.store import catalogue, with_store
from clickprior.store.entries import Entry
from clickprior.store.sqlite import SqliteStore
from clickprior_training.backfill import backfill
from tests.conftest import settings_in
from tests.support.logs import logged_events

USER, CONTEXT, NOW = {"id": 1}, {"site": 1}, 1_700_900_000
ADS = [{"id": 1, "bid": 0.5, "match": 1}, {"id": 1, "bid": -1, "match": 1}]


@pytest.fixture(scope="module")
def settings(auction, tmp_path_factory):
    settings = settings_in(tmp_path_factory.mktemp("pairs"))
    backfill(auction.config, settings)
    return settings


@pytest.fixture(scope="module")
def scorer(auction, settings):
    with Scorer(auction.model_store, settings.data_dir) as scorer:
        yield scorer


def test_pair_values_are_scored_and_never_stored(scorer):
    answer = scorer.score(USER, ADS, CONTEXT, NOW)
    assert answer.scores[0] > answer.scores[1] and answer.ignored == answer.missing == answer.unknown_ads == []
    assert scorer.explain(USER, ADS, CONTEXT, NOW).scores == answer.scores
    why = scorer.explain(USER, ADS, CONTEXT, NOW, position=2)
    moved = [sum(factor.logit for factor in ad.factors) for ad in why.ads]
    assert expit(logit(why.base_score) + moved) == pytest.approx(why.scores, rel=1e-4)
    assert {"pair.bid", "position"} <= {factor.name for factor in why.ads[0].factors if factor.value}
    lacking = scorer.score(USER, [*ADS, {"id": "ghost", "match": 0}], CONTEXT, NOW)
    assert (lacking.missing, lacking.unknown_ads) == (["pair.bid"], ["ghost"])
    assert scorer.put_ads([{"id": "put", "topic": 1, "bid": 2}]).ignored == ["ad.bid"]
    assert (scorer.get_ad("put"), scorer.get_ad(1)) == ({"id": "put", "topic": 1}, {"id": "1", "topic": "1"})


@pytest.mark.parametrize(("name", "value"), [("bid", "much"), ("match", [1]), ("match", "x" * 5000), ("bid", [[1]])])
def test_a_wrong_pair_value_is_refused_by_its_place(scorer, name, value):
    wrong = {"id": 2, name: value}
    with pytest.raises(FieldError, match=rf"^ads\.2\.{name}:"):
        scorer.score(USER, [*ADS, wrong])
    with pytest.raises(FieldError, match=rf"^events\.0\.ad\.{name}:"):
        scorer.send([{"type": "impression", "id": "wrong", "ad": wrong}])


def test_requests_in_one_batch_keep_their_own_slots_and_gaps(scorer):
    bodies = [
        b'{"ads": [{"id": 1, "bid": 1}], "position": 3}',
        b'{"ads": ["ghost", 2]}',
        b'{"ads": [3], "position": 0}',
    ]

    async def together():
        return await asyncio.gather(*(scorer._service.score(ScoringRequest.parse(body)) for body in bodies))

    for body, batched in zip(bodies, scorer._portal.call(together), strict=True):
        alone = scorer._portal.call(scorer._service.score, ScoringRequest.parse(body))
        assert batched.scores == pytest.approx(alone.scores, abs=1e-6) and batched.gaps == alone.gaps


def test_a_warm_request_with_a_new_bid_and_a_stored_user_makes_one_trip(scorer, monkeypatch):
    monkeypatch.setattr("clickprior.scoring.lookup.FRESH_SECONDS", 60.0)
    scorer.score(USER, ADS, CONTEXT)
    read, trips = SqliteStore.read, []
    monkeypatch.setattr(SqliteStore, "read", lambda store, names: trips.append(names) or read(store, names))
    scorer.score(USER, [{"id": 1, "bid": 0.123, "match": 2}], CONTEXT)
    assert len([names for names in trips if not names[0].endswith(b"ledger")]) == 1


@pytest.mark.parametrize("asked", [None, 0, 3])
@pytest.mark.parametrize("shown", [0, 2, 900])
def test_an_impressions_score_is_that_of_the_slot_where_it_was_shown(scorer, asked, shown):
    impression = scorer.score(USER, ADS, CONTEXT, NOW, asked).impression(1, "i", shown)
    assert impression["position"] == shown
    assert impression["score"] == pytest.approx(scorer.score(USER, ADS, CONTEXT, NOW, shown).scores[1], rel=1e-5)
    assert scorer.model().live.position_terms[0] > scorer.model().live.position_terms[3]


def test_the_logged_impression_is_what_was_scored(scorer, settings):
    stale = {"stale": Entry.put({"id": "stale", "topic": 2, "bid": 9}, 1.0)}  # from before `bid` was a pair field
    with_store(settings, lambda store: catalogue.add(store, catalogue.ADS, stale, 1.0))
    ad = {"id": "stale", "match": 1}
    answer = scorer.score({"id": 2}, [ad], CONTEXT, NOW, 1)
    ad["match"] = 2
    sent = scorer.send([answer.impression(0, "logged")])
    assert (sent.ignored, sent.missing) == ([], ["pair.bid"])
    (logged,) = logged_events(settings)
    assert (logged["user_id"], logged["user"]) == ("2", '{"age":"2"}')
    assert (logged["ad_id"], logged["ad"]) == ("stale", '{"match":1,"topic":2}')
    assert (json.loads(logged["context"]), logged["timestamp"], logged["position"]) == (CONTEXT, NOW, 1)
    assert (logged["score"], logged["model_version"]) == (answer.scores[0], answer.model_version)


def test_evicted_ads_and_counts_score_as_before(auction, settings, monkeypatch):
    monkeypatch.setattr("clickprior.scoring.shared_cells.CAPACITY", 30)
    monkeypatch.setattr("clickprior.scoring.ad_cache.MAX_BYTES", 0)
    monkeypatch.setattr("clickprior.scoring.ad_cache.MAX_ADS", 4)
    pages = [[ad, {"id": ad + 1, "topic": 3}, "x" * 100, f"new-{ad}"] for ad in range(18)]
    with Scorer(auction.model_store, settings.data_dir) as small:
        expected = [small.explain(USER, page, CONTEXT, NOW).scores for page in pages]
        for _ in range(2):
            assert [small.score(USER, page, CONTEXT, NOW).scores for page in pages] == expected


def test_another_workers_change_shows_in_the_next_request_and_an_unchanged_ad_is_not_read(
    auction, settings, scorer, monkeypatch
):
    monkeypatch.setattr("clickprior.scoring.lookup.FRESH_SECONDS", 0.0)
    with Scorer(auction.model_store, settings.data_dir) as other:
        for topic in (1, 2):
            other.put_ads([{"id": "edited", "topic": topic}])
            bare, whole = scorer.score(USER, ["edited", {"id": "edited", "topic": topic}], CONTEXT, NOW).scores
            assert bare == whole
    read, asked = SqliteStore.read, []
    monkeypatch.setattr(SqliteStore, "read", lambda store, wanted: asked.extend(wanted) or read(store, wanted))
    scorer.score(USER, ["edited"], CONTEXT, NOW)
    assert asked and catalogue.ADS.name("edited") not in asked
