"""Event states, gathered in buckets, since a name of its own would cost Redis more than a state does.

An id's *route* is a name that ends in digits from its hash, and its bucket is named by the start of that. A bucket that
is full is sealed for good, and its states go to the four whose names have one more digit. So there are as many buckets
as the traffic needs, and an id's own is the first along its route that is not sealed.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from clickprior.events.state import GRACE_SECONDS, UNSEEN, EventState, entries, first_closes
from clickprior.store.base import MARK_BYTES, SEALED, CompareAndSet, Splice, Store, Update
from clickprior.store.names import ROUTE_BYTES, ROUTE_ROOT_BYTES, ROUTE_START_BYTES, digits_of

MOST_BYTES = 1280
"""A longer bucket saves little more memory, and each write copies all of it."""
_STALE_SHARE = 0.25
"""Closed states are cleared out once the oldest has outstayed this share of a new one's life."""


class Found(NamedTuple):
    """Some states as they were read. The dictionaries are by route."""

    states: dict[bytes, EventState]  # some may have closed
    homes: dict[bytes, bytes]  # the name of each one's bucket
    buckets: dict[bytes, bytes]  # or b""

    def writes(self, changes: Mapping[bytes, EventState], now: float) -> list[Update]:
        """They fail if one of these states has changed meanwhile, or has moved. Its neighbours may change."""
        writes: list[Update] = []
        for route, state in changes.items():
            mark, home, size, old = route[ROUTE_BYTES:], self.homes[route], len(self.buckets[route]), self.states[route]
            seen = b"" if old is UNSEEN else old.encode(mark)
            writes.append(Splice(home, seen, state.encode(mark), state.ttl_seconds(now), size))
            if not size and len(home) > ROUTE_ROOT_BYTES:  # a failover may undo the split that leads there
                writes.append(CompareAndSet(home[:-1], SEALED, SEALED))
        return writes

    def untidy(self, changes: Mapping[bytes, EventState], now: float) -> set[bytes]:
        """The buckets of these changes that are full, or have kept closed states for long."""
        if not changes:
            return set()
        life_seconds = max([state.closes for state in changes.values()]) - now
        stale = now - GRACE_SECONDS - _STALE_SHARE * life_seconds
        return {
            self.homes[route]
            for route in changes
            if (bucket := self.buckets[route]) and (len(bucket) > MOST_BYTES or first_closes(bucket) < stale)
        }


class Buckets:
    """Of one generation."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lengths: dict[bytes, int] = defaultdict(lambda: ROUTE_ROOT_BYTES)
        """For each shard, the length at which names were last found: most have it, or one digit more."""

    async def find(self, routes: Iterable[bytes], others: Sequence[bytes] = ()) -> tuple[Found, list[bytes | None]]:
        """With the values of some other names, which share the first round trip. There is seldom a second."""
        found, lengths = Found({}, {}, {}), self._lengths
        left = {route: route[: lengths[route[:ROUTE_START_BYTES]]] for route in routes}
        left, values = await self._look(left, found, others)
        while left:
            left, _ = await self._look(left, found, ())
        return found, values

    async def _look(
        self, guesses: dict[bytes, bytes], found: Found, others: Sequence[bytes]
    ) -> tuple[dict[bytes, bytes], list[bytes | None]]:
        """In the buckets that are guessed, and in the next along each route. Returns better guesses for the rest."""
        children = [route[: len(name) + 1] for route, name in guesses.items()]
        stored = await self._store.read([*others, *guesses.values(), *children])
        of_guesses, of_children = stored[len(others) : len(others) + len(guesses)], stored[len(others) + len(guesses) :]
        (states, homes, buckets), left = found, {}
        for (route, name), bucket, child, below in zip(guesses.items(), of_guesses, children, of_children, strict=True):
            if bucket == SEALED:
                if below == SEALED:
                    left[route] = child
                    continue
                name, bucket = child, below
            elif bucket is None and len(name) > ROUTE_ROOT_BYTES:
                left[route] = name[:-1]
                continue
            homes[route], buckets[route] = name, (bucket := bucket or b"")
            at = bucket.find(route[ROUTE_BYTES:])
            states[route] = UNSEEN if at < 0 else EventState.decode(bucket, at)
        self._lengths |= {name[:ROUTE_START_BYTES]: len(name) for name in left.values()}
        return left, stored[: len(others)]

    async def tidy(self, names: set[bytes], now: float) -> None:
        """Drop these buckets' closed states, and split those that are still full. If another writes first, it waits."""
        held = zip(names, await self._store.read(list(names)), strict=True)
        if writes := [w for name, bucket in held if bucket and bucket != SEALED for w in _tidied(name, bucket, now)]:
            await self._store.commit(writes)


def _tidied(name: bytes, bucket: bytes, now: float) -> list[CompareAndSet]:
    kept = [(entry, closes) for entry, closes in entries(bucket) if now < closes + GRACE_SECONDS]
    ttl_seconds = EventState(closes=max([closes for _, closes in kept], default=0.0)).ttl_seconds(now)
    whole = b"".join([entry for entry, _ in kept])
    if len(whole) <= (1 - _STALE_SHARE) * MOST_BYTES or len(name) + 1 == ROUTE_BYTES:
        return [CompareAndSet(name, bucket, whole, ttl_seconds)]
    children, place = defaultdict(list), len(name) - ROUTE_ROOT_BYTES
    for entry, _ in kept:
        children[name + digits_of(entry[:MARK_BYTES])[place : place + 1]].append(entry)
    moved = [CompareAndSet(child, b"", b"".join(own), ttl_seconds) for child, own in children.items()]
    return [CompareAndSet(name, bucket, SEALED), *moved]
