"""Event states are packed, and gathered in buckets that grow with the traffic and lose what has closed."""

import asyncio
import time

import numpy as np
import pytest

from clickprior.counts.keys import with_builtins
from clickprior.events import buckets
from clickprior.events.counter import Counter
from clickprior.events.impressions import Packer
from clickprior.events.state import EventState, entries
from clickprior.store import names, with_store
from clickprior.store.base import ANYTHING, SEALED, CompareAndSet
from clickprior.store.totals import version_record
from tests.service.store.test_stores import scanned
from tests.support.logs import totals

GENERATION = names.Generation("abcdef")
VALUES = [None, "", 0, "0", "007", 7, 7.0, 1.5, True, -3, 10**8 - 1, 10**8, 2**70, "é", "²", "a" * 9, "0" * 32, [1]]


def crowded(size):
    """Ids that start in the same bucket."""
    ids = list(map(str, range(1500 * size)))
    starts = [route[: names.ROUTE_ROOT_BYTES] for route in GENERATION.routes(ids)]
    return [own for own, start in zip(ids, starts, strict=True) if start == starts[0]][:size]


def shown(ids):
    parties = {"user": {"id": "u"}, "ad": {"id": "a"}}
    return [{"type": "impression", "id": own, "timestamp": 1.7e9, **parties} for own in ids]


def clicked(ids):
    return [{"type": "click", "id": own, "timestamp": 1.7e9} for own in ids]


async def stored_buckets(store):
    return await store.read([name for name in await scanned(store, b"g") if name[15:16] == b"e"])


def test_a_packed_impression_has_the_cells_that_its_values_have():
    packer, size = Packer(with_builtins([["ad.topic", "user.id"], ["context.site"]])), len(VALUES)
    rows = [{"user": {"id": v}, "context": {"site": v}, "ad": {"id": v, "topic": v}} for v in VALUES]
    times, versions = [1.7e9 + n / 7 for n in range(size)], np.full(size, version_record("v"), np.uint64)
    packed = packer.pack(times, np.full(size, 0.25), versions, {key: [row[key] for row in rows] for key in rows[0]})
    found = packer.unpack(packed)
    tokens = (side.read(rows, stored=True).tokens for side in (packer.viewer_side, packer.ad_side))
    assert found.cells.tolist() == packer.keys.cells(*tokens).tolist()
    assert (found.time.tolist(), set(found.score), set(found.version)) == (times, {0.25}, {versions[0]})
    assert len(EventState(packed[5], 1.7e9).encode(b"12345678")) == 36


def test_buckets_split_under_concurrent_writers_and_every_id_is_still_found(any_store, monkeypatch):
    monkeypatch.setattr(buckets, "MOST_BYTES", 200)
    ids = crowded(120)

    async def write(store, events):
        counter = Counter(store, 600)
        return sum([sum(await counter.count(events[start : start + 6])) for start in range(0, len(events), 6)])

    async def check(store):
        orders = shown(ids), clicked(ids[::2]), shown(ids[::-1])
        assert sum(await asyncio.gather(*(write(store, events) for events in orders))) == 180
        assert await write(store, shown(ids) + clicked(ids)) == 60
        held = await stored_buckets(store)
        assert held.count(SEALED) > 4 and sum(len(entries(each)) for each in held if each != SEALED) == 120

    with_store(any_store, check)
    assert totals(any_store) == (120, 120)


@pytest.mark.parametrize("any_store", ["redis"], indirect=True)
def test_a_bucket_that_is_never_idle_loses_its_closed_states(any_store, monkeypatch):
    async def check(store):
        counter, started = Counter(store, 600), time.time()
        for number, own in enumerate(crowded(40)):
            monkeypatch.setattr(time, "time", lambda number=number: started + 100 * number)
            await counter.count(shown([own]))
        (bucket,) = await stored_buckets(store)
        assert 7 <= len(entries(bucket)) <= 9

    with_store(any_store, check)


def test_nothing_is_written_below_a_split_that_a_failover_has_undone(any_store):
    (route,) = GENERATION.routes(["1"])
    root = route[: names.ROUTE_ROOT_BYTES]

    async def check(store):
        await store.commit([CompareAndSet(root, ANYTHING, SEALED)])
        found, _ = await buckets.Buckets(store).find([route])
        await store.commit([CompareAndSet(root, ANYTHING, b"")])
        assert await store.commit(found.writes({route: EventState(closes=time.time() + 9)}, time.time()))

    with_store(any_store, check)
