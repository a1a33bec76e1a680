"""The two ways of adding events to a store exactly once: in one commit, or shard by shard."""

import struct
import time
from typing import NamedTuple

import numpy as np

from clickprior.events.increments import Changed, Increments, Target
from clickprior.events.state import EventState, Stage
from clickprior.store.base import CompareAndSet
from clickprior.store.names import SHARDS

ATTEMPTS = 50
_PROOF = struct.Struct("<Bd")
"""What an idempotency key holds: the stage that its shard has counted, and when the event's id closes."""


class Transition(NamedTuple):
    """What a batch does to the states of its events' ids, which are by their names in the store."""

    stored: dict[bytes, EventState]  # some may have closed
    after: dict[bytes, EventState]
    click_times: dict[bytes, float]
    now: float

    def changes(self) -> dict[bytes, EventState]:
        return {name: state for name, state in self.after.items() if state is not self.stored[name].at(self.now)}

    def writes(self) -> list[CompareAndSet]:
        return [
            CompareAndSet(name, self.stored[name].encode(), state.encode(), state.ttl_seconds(self.now))
            for name, state in self.changes().items()
        ]


class Committed(NamedTuple):
    lost: set[bytes]  # the states that another writer changed first
    done: bool  # or else the batch has to be tried again
    changed: Changed | None = None


async def commit(target: Target, transition: Transition) -> Committed:
    return await (_commit_by_shard if target.store.sharded else _commit_at_once)(target, transition)


async def _commit_at_once(target: Target, transition: Transition) -> Committed:
    """The states change in the same atomic commit that adds the counts."""
    store, writes = target.store, transition.writes()
    increments = Increments(transition.changes(), transition.click_times, target)
    if not increments.event_names:  # repeats, or clicks that have to wait for their impressions
        lost = await store.commit(writes) if writes else set()
        return Committed(lost, not lost)
    read_at = time.monotonic()
    stored = await store.read(target.generation.records(increments.needed))
    stages = [transition.stored[name].at(transition.now).stage for name in increments.event_names]
    counted = np.broadcast_to(np.maximum(stages, increments.built_in)[:, None], increments.has_cell.shape)
    lost = await store.commit(writes, increments.appends(counted, stored))
    return Committed(lost, not lost, None if lost else increments.changed(read_at))


async def _commit_by_shard(target: Target, transition: Transition) -> Committed:
    """The states change first. Each shard then takes its counts together with an idempotency key for each event.

    A key holds the stage that its shard has counted, so a repeat finishes whichever shards are behind.
    """
    store, generation, now = target.store, target.generation, transition.now
    if lost := await store.commit(transition.writes()):
        return Committed(lost, False)
    increments = Increments(transition.after, transition.click_times, target)
    events = np.arange(len(increments.event_names), dtype=np.uint64)[:, None]
    pairs, pair_of_cell = np.unique((events * SHARDS + increments.shards)[increments.has_cell], return_inverse=True)
    owners = [increments.event_names[pair // SHARDS] for pair in pairs.tolist()]
    keys = list(map(generation.idempotency_key, (pairs % SHARDS).tolist(), owners))

    read_at = time.monotonic()
    stored = await store.read([*keys, *generation.records(increments.needed)])
    proofs, stored_records = stored[: len(keys)], stored[len(keys) :]
    states = [transition.after[name] for name in owners]
    stages = [max(_proven(proof, now), state.built_in) for proof, state in zip(proofs, states, strict=True)]
    writes = []
    for key, proof, stage, state in zip(keys, proofs, stages, states, strict=True):
        wanted = _PROOF.pack(max(stage, state.stage), state.closes)
        if wanted != proof and (proof or stage < state.stage):
            writes.append(CompareAndSet(key, proof or b"", wanted, state.ttl_seconds(now)))
    if not writes:
        return Committed(set(), True)
    counted = np.full(increments.has_cell.shape, Stage.CLICKED)
    counted[increments.has_cell] = np.array(stages)[pair_of_cell]
    if await store.commit(writes, increments.appends(counted, stored_records)):
        return Committed(set(), False)
    return Committed(set(), True, increments.changed(read_at))


def _proven(proof: bytes | None, now: float) -> int:
    stage, closes = _PROOF.unpack(proof) if proof else (Stage.NOTHING, 0.0)
    return stage if now < closes else Stage.NOTHING
