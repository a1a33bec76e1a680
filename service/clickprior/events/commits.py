"""The two ways of adding events to a store exactly once: in one commit, or shard by shard."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from clickprior.events.buckets import Found
from clickprior.events.increments import Changed, Increments, Scratch, Target
from clickprior.events.state import UNSEEN, EventState, Stage
from clickprior.store.names import SHARDS

ATTEMPTS = 50
OnCounted = Callable[[Changed], None]


class Transition(NamedTuple):
    """What a batch does to the states of its events' ids, which are by their routes."""

    before: Found
    after: dict[bytes, EventState]
    click_times: dict[bytes, float]
    now: float

    def changes(self) -> dict[bytes, EventState]:
        before = self.before.states
        return {route: state for route, state in self.after.items() if state is not before[route] and state.closes}


class Committed(NamedTuple):
    lost: set[bytes]  # the buckets of the states that were not written, because another writer came first
    done: bool  # or else the batch has to be tried again


async def commit(target: Target, transition: Transition, on_counted: OnCounted | None = None) -> Committed:
    """`on_counted` gets the shared records that changed, which are good until it returns."""
    changes, now = transition.changes(), transition.now
    with target.scratch() as scratch:
        write = _commit_by_shard if target.store.sharded else _commit_at_once
        committed = await write(target, transition, changes, scratch, on_counted)
    if committed.done:
        await target.buckets.tidy(transition.before.untidy(changes, now), now)
    return committed


async def _commit_at_once(
    target: Target,
    transition: Transition,
    changes: dict[bytes, EventState],
    scratch: Scratch,
    on_counted: OnCounted | None,
) -> Committed:
    """The states change in the same atomic commit that adds the counts."""
    store, before, now = target.store, transition.before.states, transition.now
    writes, increments = transition.before.writes(changes, now), Increments(changes, transition.click_times, target)
    if not increments.routes:  # repeats, or clicks that have to wait for their impressions
        lost = await store.commit(writes) if writes else set()
        return Committed(lost, not lost)
    stages = [
        state.built_in if (old := before[route]) is UNSEEN else max(old.at(now).stage, state.built_in)
        for route, state in zip(increments.routes, increments.states, strict=True)
    ]
    read_at = time.monotonic()
    stored = await store.read(increments.needed)
    lost = await store.commit(writes, increments.appends(np.array(stages)[:, None], stored, scratch))
    if on_counted and not lost:
        on_counted(increments.changed(scratch, read_at))
    return Committed(lost, not lost)


async def _commit_by_shard(
    target: Target,
    transition: Transition,
    changes: dict[bytes, EventState],
    scratch: Scratch,
    on_counted: OnCounted | None,
) -> Committed:
    """The states change first. Each shard then takes its counts together with a proof for each event.

    A proof is a state whose `built_in` is what its shard has counted, so a repeat finishes the shards that are behind.
    """
    store, now = target.store, transition.now
    if lost := await store.commit(transition.before.writes(changes, now)):
        return Committed(lost, False)
    increments = Increments(transition.after, transition.click_times, target)
    if not increments.routes:
        return Committed(set(), True)
    events = np.arange(len(increments.routes), dtype=np.uint64)[:, None]
    pairs, pair_of_cell = np.unique((events * SHARDS + increments.shards)[increments.has_cell], return_inverse=True)
    owners = (pairs // SHARDS).tolist()
    own_routes = map(increments.routes.__getitem__, owners)
    routes = list(map(target.generation.proof, (pairs % SHARDS).tolist(), own_routes, strict=True))

    read_at = time.monotonic()
    proofs, stored = await target.buckets.find(routes, increments.needed)
    wanted = [EventState(b"", state.closes, built_in=state.stage) for state in increments.states]
    stages, new_proofs = [], {}
    for route, owner in zip(routes, owners, strict=True):
        proof, stage = proofs.states[route], increments.states[owner].built_in
        if proof is not UNSEEN:
            stage = max(stage, proof.at(now).built_in)
        if stage < wanted[owner].built_in:
            new_proofs[route] = wanted[owner]
        elif proof is not UNSEEN and proof.closes != wanted[owner].closes:
            new_proofs[route] = EventState(b"", wanted[owner].closes, built_in=stage)
        stages.append(stage)
    if not new_proofs:
        return Committed(set(), True)
    counted = np.full(increments.has_cell.shape, int(Stage.CLICKED))
    counted[increments.has_cell] = np.array(stages)[pair_of_cell]
    if await store.commit(proofs.writes(new_proofs, now), increments.appends(counted, stored, scratch)):
        return Committed(set(), False)
    if on_counted:
        on_counted(increments.changed(scratch, read_at))
    await target.buckets.tidy(proofs.untidy(new_proofs, now), now)
    return Committed(set(), True)
