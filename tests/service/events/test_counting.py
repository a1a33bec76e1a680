"""An event counts exactly once, in every store."""

import asyncio
import random

import pytest

from clickprior.counts.cells import lifetime_totals
from clickprior.counts.records import Records
from clickprior.errors import Unavailable
from clickprior.events.counter import Counter
from clickprior.store import names, with_store
from clickprior.store.metadata import read_metadata
from clickprior.store.totals import read_total
from tests.service.counts.test_counts import as_events
from tests.support.logs import totals


def stream(size):
    draw, events = random.Random(0), []
    for number in range(size):
        own = {"id": str(number), "timestamp": 1.7e9 + number}
        parties = {"user": {"id": draw.randrange(5)}, "context": {}, "ad": {"id": str(draw.randrange(4))}}
        events += [{"type": "impression", **own, **parties}, {"type": "click", **own}][: 1 + (number % 3 == 0)]
    return events


async def lifetime(store, user, ad):
    """Impressions and clicks of a user, and of an ad."""
    wanted = as_events([(0, user, ad, 0)]).cells[0, :2]
    records = Records()
    records.load(wanted, await store.read((await read_metadata(store)).names.records(wanted)))
    cells = {cell["name"]: cell for cell in records.cells(wanted)[0]}
    return [lifetime_totals(cells[name], shared) for name, shared in zip(wanted, (False, True), strict=True)]


def expected(events, user, ad):
    shown = [event for event in events if event["type"] == "impression"]
    groups = [e for e in shown if e["user"]["id"] == user], [e for e in shown if e["ad"]["id"] == str(ad)]
    return [(len(group), sum(int(event["id"]) % 3 == 0 for event in group)) for group in groups]


def test_concurrent_writers_with_repeats_in_any_order(any_store):
    events = stream(300)

    async def write(store, seed):
        own, counter, accepted = random.Random(seed).sample(events * 2, 2 * len(events)), Counter(store, 600), 0
        for start in range(0, len(own), 25):
            accepted += sum(await counter.count(own[start : start + 25]))
        return accepted

    async def check(store):
        assert sum(await asyncio.gather(*(write(store, seed) for seed in range(3)))) == len(events)
        assert await lifetime(store, 1, 2) == expected(events, 1, 2)

    with_store(any_store, check)
    assert totals(any_store) == (300, 100)


def test_a_commit_cut_short_is_finished_by_the_repeat(any_store):
    """The writer dies before some commits, after others, and on a Cluster between shards."""
    events, draw = stream(120), random.Random(0)

    async def check(store):
        commit = store.commit

        async def dying(claims, appends=()):
            if draw.random() < 0.5:
                return await commit(claims, appends)
            shards = {names.shard_of(write.name) for write in (*claims, *appends)}
            reached = (
                {s for s in sorted(shards) if draw.random() < 0.5} if store.sharded else draw.choice([shards, set()])
            )
            if reached:
                await commit(
                    *([w for w in writes if names.shard_of(w.name) in reached] for writes in (claims, appends))
                )
            raise Unavailable("died")

        store.commit, failures = dying, 0
        for start in range(0, len(events), 10):
            while True:
                try:
                    await Counter(store, 600).count(events[max(0, start - draw.randrange(5)) : start + 10])
                    break
                except Unavailable:
                    failures += 1
        assert failures > 5
        assert await lifetime(store, 3, 0) == expected(events, 3, 0)

    with_store(any_store, check)
    assert totals(any_store) == (120, 40)


@pytest.mark.parametrize("any_store", ["redis"], indirect=True)
def test_only_totals_are_kept_for_ever_and_records_stay_short(any_store, shared_redis):
    async def write(store):
        counter = Counter(store, 600)
        for event in stream(300):
            await counter.count([event])

    with_store(any_store, write)
    client = shared_redis[0].client
    assert sum(client.ttl(name) == -1 for name in client.keys()) == 2  # the total and the metadata
    assert max(client.strlen(name) for name in client.keys()) <= 160 * 5 * 1.5


def test_a_large_batch_is_logged_in_one_write_before_it_is_counted(any_store):
    events, writes = stream(600), []

    async def check(store):
        async def log(logged):
            writes.append((len(logged), (await read_total(store))["impressions"][0, 0]))

        counter = Counter(store, 600, log)
        assert await counter.count(events[:10]) == [True] * 10
        assert await counter.count(events + events) == [False] * 10 + [True] * 790 + [False] * 800

    with_store(any_store, check)
    assert writes == [(10, 0), (790, 7)]
    assert totals(any_store) == (600, 200)
