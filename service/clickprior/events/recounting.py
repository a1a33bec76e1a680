"""Giving a store events that were logged earlier. It counts those that it lacks, as the service would have."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from clickprior.errors import ClickpriorError, Unavailable
from clickprior.events.commits import ATTEMPTS, Transition, commit
from clickprior.events.increments import Target
from clickprior.events.state import EventState, impressions_of

TOLERANCE_SECONDS = 5.0
"""Copies of an event that has no timestamp get their own, and a store may have counted any of them."""


class Diverged(ClickpriorError):
    """The store cannot tell whether it has counted an event, or has counted another in its place."""


class Arrival(NamedTuple):
    id: str
    state: EventState  # what the id has at least, once this has come
    time: float


async def recount(target: Target, arrivals: Sequence[Arrival]) -> int:
    """Returns how many impressions the store lacked."""
    names = [target.generation.event_state(arrival.id) for arrival in arrivals]
    click_times = {name: arrival.time for name, arrival in zip(names, arrivals, strict=True) if arrival.state.clicked}
    keys, lacked = len(target.counts.keys.names), set()
    for _ in range(ATTEMPTS):
        stored = dict(zip(names, map(EventState.decode, await target.store.read(names)), strict=True))
        now = time.time()
        after = {name: state.at(now) for name, state in stored.items()}
        for name, (_, state, _) in zip(names, arrivals, strict=True):
            if state.impression and (now >= state.closes or _differ(after[name], state, keys)):
                raise Diverged
            if state.impression and not (after[name].impression or state.built_in):
                lacked.add(name)
            after[name] = after[name].joined(state.at(now))
            if state.impression and after[name].closes != state.closes:  # the store missed the id's first event
                after[name] = replace(after[name], closes=state.closes)
        if (await commit(target, Transition(stored, after, click_times, now))).done:
            return len(lacked)
    raise Unavailable("Other writers keep sending the same events.")


def _differ(stored: EventState, wanted: EventState, keys: int) -> bool:
    if not stored.impression or stored.impression == wanted.impression:
        return False
    counted, logged = impressions_of([stored, wanted], keys)
    return bool(
        (counted["cells"] != logged["cells"]).any() or abs(counted["time"] - logged["time"]) > TOLERANCE_SECONDS
    )
