"""Giving a store events that were logged earlier. It counts those that it lacks, as the service would have."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from clickprior.errors import ClickpriorError, Unavailable
from clickprior.events.commits import ATTEMPTS, Transition, commit
from clickprior.events.impressions import Packer
from clickprior.events.increments import Target
from clickprior.events.state import EventState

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
    routes = target.generation.routes([arrival.id for arrival in arrivals])
    click_times = {
        route: arrival.time for route, arrival in zip(routes, arrivals, strict=True) if arrival.state.clicked
    }
    lacked = set()
    for _ in range(ATTEMPTS):
        found, _ = await target.buckets.find(routes)
        now = time.time()
        after = {route: state.at(now) for route, state in found.states.items()}
        for route, (_, state, _) in zip(routes, arrivals, strict=True):
            if state.impression and (now >= state.closes or _differ(after[route], state, target.packer)):
                raise Diverged
            if state.impression and not (after[route].impression or state.built_in):
                lacked.add(route)
            after[route] = after[route].joined(state.at(now))
            if state.impression and after[route].closes != state.closes:  # the store missed the id's first event
                after[route] = replace(after[route], closes=state.closes)
        if (await commit(target, Transition(found, after, click_times, now))).done:
            return len(lacked)
    raise Unavailable("Other writers keep sending the same events.")


def _differ(stored: EventState, wanted: EventState, packer: Packer) -> bool:
    if not stored.impression or stored.impression == wanted.impression:
        return False
    both = packer.unpack([stored.impression, wanted.impression])
    return bool((both.cells[0] != both.cells[1]).any() or abs(both.time[0] - both.time[1]) > TOLERANCE_SECONDS)
