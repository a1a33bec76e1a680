"""A store is a copy of the history: caught up or rebuilt, it equals a plain count, and a worker says when it is not."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from clickprior.counts.keys import AD
from clickprior.errors import InputError
from clickprior.scorer import Scorer
from clickprior.store import names, with_store
from clickprior.store.base import ANYTHING, CompareAndSet
from clickprior.store.generations import Draft
from clickprior.store.metadata import read_metadata
from clickprior_training.history import syncing
from clickprior_training.history.folding import fold
from tests.conftest import settings_in
from tests.service.counts.test_counts import as_events
from tests.service.events.test_counting import lifetime
from tests.service.store.test_stores import scanned
from tests.support.logs import click, impression, logged_events, totals
from tests.support.processes import wait_until

DAY = 86_400
BY_TOPIC = ("ad.topic",)
on_redis = pytest.mark.parametrize("any_store", ["redis"], indirect=True)


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("clickprior.store.watch.POLL_SECONDS", 0.05)


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on by so many seconds."""

    def move(seconds):
        earlier = time.time
        monkeypatch.setattr(time, "time", lambda: earlier() + seconds)

    return move


@pytest.fixture
def scorer(any_store, home):
    with scorer_on(any_store) as running:
        yield running


def scorer_on(settings):
    return Scorer(settings.model_store, settings.data_dir, settings.redis_url)


def sync(settings, *keys, **options):
    fold(settings)
    return syncing.sync_store(settings, keys, **options)


def shown(numbers, **more):
    return [impression(number, f"u{number}", **more) for number in numbers]


def degraded(scorer):
    return scorer.score({"id": "u1"}, ["a1"]).degraded


def of_ad(settings, ad):
    """Its impressions and clicks."""
    return with_store(settings, lambda store: lifetime(store, "u1", ad))[1]


def generations(settings):
    return set(map(names.Generation.id_in, with_store(settings, lambda store: scanned(store, b"g"))))


def contents(settings):
    async def read(store):
        held = list(await scanned(store, b""))
        return dict(zip(held, await store.read(held), strict=True))

    return with_store(settings, read)


def put_back(settings, earlier, among=lambda name: True):
    """The store, or some of its shards, as it was."""
    writes = [CompareAndSet(n, ANYTHING, earlier.get(n, b"")) for n in {*contents(settings), *earlier} if among(n)]
    with_store(settings, lambda store: store.commit(writes))


def before_once(monkeypatch, method, action):
    """Have something happen elsewhere when a draft is first about to do this."""
    original, pending = getattr(Draft, method), [action]

    async def preceded(*arguments):
        if pending:
            await asyncio.to_thread(pending.pop())
        return await original(*arguments)

    monkeypatch.setattr(Draft, method, preceded)


def test_a_rebuilt_store_knows_its_ids_its_waiting_clicks_and_its_versions(any_store, scorer):
    version = scorer.model().model_version
    scorer.send([*shown(range(10), score=0.25, model_version=version), click(0), click(20)])
    outcomes = scorer.model().live.outcomes
    assert not degraded(scorer)
    assert sync(any_store)[:2] == (True, 10)
    assert scorer.model().live.outcomes.model_dump() == pytest.approx(outcomes.model_dump())

    answer = scorer.send([*shown([0, 1, 20]), click(0), click(1)])
    assert (answer.accepted, answer.duplicates) == (2, 3)
    assert [event["sure"] for event in logged_events(any_store)[-2:]] == [True, True]
    assert totals(any_store) == (11, 3)
    assert sync(any_store)[:2] == (False, 0)
    assert totals(any_store) == (11, 3) and len(generations(any_store)) == 1


@pytest.mark.parametrize("any_store", ["redis", "cluster"], indirect=True)
def test_a_switch_of_stores_loses_nothing(any_store, home):
    embedded = settings_in(home)
    with scorer_on(embedded) as first:
        first.send(shown(range(10)))
        sync(any_store, *with_store(embedded, read_metadata).keys)
        first.send([*shown(range(10, 510)), click(0), click(10)])
    sync(embedded)
    with scorer_on(any_store) as second:
        assert degraded(second)
        second.send([*shown([10, 510]), click(11)])  # a repeat and a click whose ids this store has never seen
        assert not any(event["sure"] for event in logged_events(any_store))
        assert sync(any_store)[:2] == (False, 499)
        assert not degraded(second)
    assert totals(any_store) == (511, 3)


def test_an_emptied_store_is_degraded_until_a_backfill_and_still_takes_events(any_store, scorer, caplog):
    scorer.put_ads([{"id": "a1", "topic": 1}])
    scorer.send([*shown(range(10)), click(1)])
    now = time.time() + 60
    healthy = scorer.score({"id": "u1"}, ["a1"], timestamp=now).scores
    with caplog.at_level(logging.WARNING, "clickprior"):
        put_back(any_store, {})
        assert degraded(scorer)
        assert scorer.send(shown([10], ad="a2", timestamp=now - 100 * DAY)).accepted == 1
        assert degraded(scorer)
    assert caplog.text.count("has been emptied") == 1
    sync(any_store)
    answer = scorer.score({"id": "u1"}, ["a1"], timestamp=now)
    assert not answer.degraded and totals(any_store) == (11, 1)
    wait_until(lambda: scorer.score({"id": "u1"}, ["a1"], timestamp=now).scores == pytest.approx(healthy, rel=0.05))


@pytest.mark.parametrize("moment", ["write", "put_to_use"])
def test_a_store_that_is_emptied_during_a_rebuild_ends_whole(any_store, scorer, monkeypatch, moment):
    scorer.send([*shown(range(30)), click(1)])
    before_once(monkeypatch, moment, lambda: put_back(any_store, {}))
    sync(any_store)
    assert totals(any_store) == of_ad(any_store, "a1") == (30, 1)
    assert len(generations(any_store)) == 1


def test_events_that_come_during_a_rebuild_count_once(any_store, scorer, monkeypatch, wait):
    scorer.send(shown(range(5)))
    sync(any_store)
    before_once(monkeypatch, "write", lambda: scorer.send([*shown([5]), click(0)]))
    last = shown([6, 7], timestamp=time.time())
    before_once(monkeypatch, "put_to_use", lambda: scorer.send([*last, click(5)]))
    flip = Draft.put_to_use

    async def followed(*arguments):
        await flip(*arguments)
        wait(30)
        await asyncio.to_thread(scorer.send, [last[0], click(7)])  # the new generation has yet to learn of both

    monkeypatch.setattr(Draft, "put_to_use", followed)
    assert sync(any_store, BY_TOPIC).new_keys == [BY_TOPIC]
    assert totals(any_store) == of_ad(any_store, "a1") == (8, 3)
    (ad,) = scorer.explain({}, ["a1"]).ads
    assert next(count.impressions for count in ad.counts if count.key == "ad.id") == 8
    wait(2 * DAY - 15)
    assert scorer.send(last).accepted == 2 and totals(any_store) == (10, 3)


def test_traffic_goes_on_through_rebuilds(any_store, scorer):
    sent = 0
    sync(any_store, *with_store(any_store, read_metadata).keys)
    with ThreadPoolExecutor(1) as pool:
        rebuilding = pool.submit(lambda: [sync(any_store, rebuild=True) for _ in range(2)])
        while not rebuilding.done() or not sent:
            scorer.send([*shown(range(max(sent - 2, 0), sent + 5)), click(sent // 5)])
            sent += 5
            assert not degraded(scorer)
        rebuilding.result()
    assert totals(any_store) == of_ad(any_store, "a1") == (sent, sent // 5)
    assert sync(any_store)[:2] == (False, 0)
    assert totals(any_store) == (sent, sent // 5)


def test_a_killed_rebuild_is_harmless_and_swept_away(any_store, scorer, monkeypatch):
    scorer.send(shown(range(5)))
    sync(any_store)
    before_once(monkeypatch, "put_to_use", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sync(any_store, BY_TOPIC)
    assert not degraded(scorer) and totals(any_store) == (5, 0) and len(generations(any_store)) == 2
    sync(any_store, BY_TOPIC)
    assert totals(any_store) == (5, 0) and len(generations(any_store)) == 1


def test_two_runs_at_once_leave_one_generation_with_the_keys_of_both(any_store, scorer):
    scorer.send([*shown(range(30)), click(1)])
    fold(any_store)
    keys = [BY_TOPIC, ("ad.other",)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda key: sync(any_store, key), keys))
    assert totals(any_store) == (30, 1) and len(generations(any_store)) == 1
    put_back(any_store, {})
    sync(any_store)
    assert set(keys) <= set(with_store(any_store, read_metadata).keys)


def test_a_click_after_the_window_counts_nowhere_and_a_reused_id_is_a_new_impression(any_store, scorer, wait):
    scorer.send(shown([1, 2], ad="old"))
    sync(any_store)
    wait(DAY)
    assert scorer.send(shown([1], ad="old")).duplicates == 1  # which does not extend the window
    wait(DAY + 1)
    assert scorer.send([*shown([1], ad="new"), click(1), click(2)]).accepted == 3
    for rebuild in (False, True):
        assert (of_ad(any_store, "old"), of_ad(any_store, "new")) == ((2, 0), (1, 1))
        assert sync(any_store, rebuild=rebuild).rebuilt == rebuild
    assert (of_ad(any_store, "old"), of_ad(any_store, "new")) == ((2, 0), (1, 1))


@pytest.mark.parametrize("days", [0, 3])
def test_an_old_replica_is_degraded_and_is_rebuilt_only_if_ids_have_closed(any_store, scorer, wait, days):
    scorer.send(shown(range(5)))
    sync(any_store)
    replica = contents(any_store)
    scorer.send([*shown(range(5, 40)), click(1)])
    sync(any_store)
    put_back(any_store, replica)
    wait(days * DAY)
    wait_until(lambda: degraded(scorer))
    assert sync(any_store).rebuilt == bool(days)
    assert not degraded(scorer) and totals(any_store) == of_ad(any_store, "a1") == (40, 1)


@pytest.mark.parametrize("any_store", ["cluster"], indirect=True)
@pytest.mark.parametrize("lost", [False, True])
def test_shards_that_are_lost_or_rolled_back_are_noticed(any_store, scorer, lost):
    scorer.send(shown(range(5)))
    sync(any_store)
    replica = {} if lost else contents(any_store)
    scorer.send([*shown(range(5, 100)), click(1), click(50)])
    sync(any_store)
    put_back(any_store, replica, among=lambda name: names.shard_of(name) in names.in_every_shard(b"")[32:])
    wait_until(lambda: degraded(scorer))
    assert sync(any_store).rebuilt == lost
    wait_until(lambda: not degraded(scorer))
    assert totals(any_store) == of_ad(any_store, "a1") == (100, 2)


@on_redis
def test_a_store_of_another_history_is_replaced_only_when_asked(any_store, scorer, tmp_path):
    scorer.send(shown(range(5)))
    sync(any_store)
    mistaken = settings_in(tmp_path / "elsewhere", any_store.redis_url)
    with pytest.raises(InputError, match=r"5 impressions from another history.*--data-dir"):
        sync(mistaken)
    assert totals(any_store) == (5, 0)
    sync(mistaken, rebuild=True)
    assert totals(any_store) == (0, 0)
    wait_until(lambda: degraded(scorer))
    sync(any_store)
    assert totals(any_store) == (5, 0)


@on_redis
def test_a_rebuild_leaves_out_dead_ads_and_keeps_their_share_of_the_total(any_store, scorer, shared_redis):
    scorer.send([*shown([1], ad="dead", timestamp=time.time() - 181 * DAY), *shown([2], ad="alive")])
    sync(any_store)
    assert stored_ads(any_store, "dead") == [True]  # nothing has run without it yet
    scorer.send([shown([f"day {day}"], ad="alive", timestamp=time.time() - day * DAY)[0] for day in range(1, 181)])
    sync(any_store, rebuild=True)
    client = shared_redis[0].client
    for_ever = [name for name in client.keys("*}g??????n*") if client.ttl(name) == -1]
    assert len(for_ever) == 1 and totals(any_store) == (182, 0)
    assert stored_ads(any_store, "dead", "alive") == [False, True]


def stored_ads(settings, *ads):
    async def read(store):
        records = as_events([(0, 0, ad, 0) for ad in ads]).cells[:, AD]
        return await store.read((await read_metadata(store)).names.records(records))

    return list(map(bool, with_store(settings, read)))
