"""What a canary and a shadow are compared on is counted exactly once."""

import asyncio
import math
import random
from contextlib import suppress

import pytest

from clickprior.errors import Unavailable
from clickprior.events.counter import Counter
from clickprior.events.tickets import Tickets
from clickprior.models.comparing import compare
from clickprior.store import with_store
from clickprior.store.trials import Trial, read_sums
from tests.service.events.test_counting import stream

CANARY, SHADOW = Trial("canary", "new", "old", 1.7e9), Trial("shadow", "other", "old", 1.7e9)


async def rescore(trial, impressions):
    return {event["id"]: (0.25, 0.5) for event in impressions}


def counter_in(store):
    counter = Counter(store, 600)
    counter.tickets = Tickets(store, [CANARY, SHADOW], rescore)
    return counter


def served(size):
    """Each version has half the impressions, a third of which are clicked."""
    return [event | {"score": 0.2, "model_version": ("old", "new")[int(event["id"]) % 2]} for event in stream(size)]


def compared(settings, trial):
    return compare(trial, with_store(settings, lambda store: read_sums(store, trial)))


def assert_counted_once(settings, size):
    canary, shadow = compared(settings, CANARY), compared(settings, SHADOW)
    arms = [(canary.live, 2, 0.2), (canary.tried, 2, 0.2), (shadow.live, 1, 0.25), (shadow.tried, 1, 0.5)]
    for arm, parts, score in arms:
        assert (arm.impressions, arm.clicks) == (size / parts, size / parts / 3)
        assert arm.log_loss == pytest.approx(-(math.log(score) + 2 * math.log(1 - score)) / 3)
        assert arm.calibration == pytest.approx(3 * score)


def test_concurrent_writers_with_repeats_in_any_order(any_store):
    events = served(180)

    async def write(store, seed):
        own, counter = random.Random(seed).sample(events, len(events)), counter_in(store)
        for start in range(0, len(own), 12):
            await counter.count(own[start : start + 12])

    async def race(store):
        await asyncio.gather(write(store, 0), write(store, 1))

    with_store(any_store, race)
    assert_counted_once(any_store, 180)


def test_a_repeat_finishes_what_failed_at_any_commit(any_store):
    events = served(60)

    async def write(store):
        commit, until_failure = store.commit, 0

        async def failing(*writes):
            nonlocal until_failure
            lost, until_failure = await commit(*writes), until_failure - 1
            if not until_failure:
                raise Unavailable("The reply was lost.")
            return lost

        store.commit = failing
        for number, start in enumerate(range(0, len(events), 5)):
            until_failure = 1 + number % 4
            with suppress(Unavailable):
                await counter_in(store).count(events[start : start + 5])
            until_failure = 0
            await counter_in(store).count(events[start : start + 5])

    with_store(any_store, write)
    assert_counted_once(any_store, 60)


def test_what_only_the_live_version_could_have_had_is_left_out(any_store):
    shown = served(1)[0]
    unlike = [{"user": {}}, {"timestamp": 1.7e9 - 60}, {"score": None}, {"model_version": "older"}, {}]
    events = [shown | {"id": str(number)} | change for number, change in enumerate(unlike)]
    with_store(any_store, lambda store: counter_in(store).count(events))
    assert compared(any_store, CANARY).live.impressions == 1 and compared(any_store, SHADOW).live.impressions == 5
