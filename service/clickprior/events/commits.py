"""The two ways of adding events to a store exactly once: in one commit, or shard by shard."""

import time
from typing import NamedTuple

import numpy as np

from clickprior.counts.counting import Counts
from clickprior.events.increments import Changed, Increments
from clickprior.events.state import EventState, Stage
from clickprior.store import names
from clickprior.store.base import CompareAndSet, Store
from clickprior.store.names import SHARDS


class Transition(NamedTuple):
    """What a batch does to the states of its events' ids, which are by their names in the store."""

    before: dict[bytes, EventState]
    after: dict[bytes, EventState]
    click_times: dict[bytes, float]
    ttl_seconds: int

    def changes(self) -> dict[bytes, EventState]:
        return {name: state for name, state in self.after.items() if state is not self.before[name]}

    def writes(self) -> list[CompareAndSet]:
        return [
            CompareAndSet(name, self.before[name].encode(), state.encode(), self.ttl_seconds)
            for name, state in self.changes().items()
        ]


class Committed(NamedTuple):
    lost: set[bytes]  # the states that another writer changed first
    done: bool  # or else the batch has to be tried again
    changed: Changed | None = None


async def commit_at_once(store: Store, transition: Transition, counts: Counts) -> Committed:
    """The states change in the same atomic commit that adds the counts."""
    writes = transition.writes()
    increments = Increments(transition.changes(), transition.click_times, counts, store)
    if not increments.event_names:  # repeats, or clicks that have to wait for their impressions
        lost = await store.commit(writes) if writes else set()
        return Committed(lost, not lost)
    read_at = time.monotonic()
    stored = await store.read(names.records(increments.needed))
    stages = np.array([transition.before[name].stage for name in increments.event_names])
    counted = np.broadcast_to(stages[:, None], increments.has_cell.shape)
    lost = await store.commit(writes, increments.appends(counted, stored))
    return Committed(lost, not lost, None if lost else increments.changed(read_at))


async def commit_by_shard(store: Store, transition: Transition, counts: Counts) -> Committed:
    """The states change first. Each shard then takes its counts together with an idempotency key for each event.

    A key holds the stage that its shard has counted, so a repeat finishes whichever shards are behind.
    """
    if lost := await store.commit(transition.writes()):
        return Committed(lost, False)
    increments = Increments(transition.after, transition.click_times, counts, store)
    events = np.arange(len(increments.event_names), dtype=np.uint64)[:, None]
    pairs, pair_of_cell = np.unique((events * SHARDS + increments.shards)[increments.has_cell], return_inverse=True)
    keys = [names.idempotency_key(pair % SHARDS, increments.event_names[pair // SHARDS]) for pair in pairs.tolist()]

    read_at = time.monotonic()
    stored = await store.read([*keys, *names.records(increments.needed)])
    stored_keys, stored_records = stored[: len(keys)], stored[len(keys) :]
    stages = [int(value or Stage.NOTHING) for value in stored_keys]
    goals = increments.stages[pairs // SHARDS].tolist()
    writes = [
        CompareAndSet(key, seen or b"", b"%d" % goal, transition.ttl_seconds)
        for key, seen, stage, goal in zip(keys, stored_keys, stages, goals, strict=True)
        if stage < goal
    ]
    if not writes:
        return Committed(set(), True)
    counted = np.full(increments.has_cell.shape, Stage.CLICKED)
    counted[increments.has_cell] = np.array(stages)[pair_of_cell]
    if await store.commit(writes, increments.appends(counted, stored_records)):
        return Committed(set(), False)
    return Committed(set(), True, increments.changed(read_at))
