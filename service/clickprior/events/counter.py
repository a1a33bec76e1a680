"""Counting events in a store, each exactly once: find the new ones, log them, and commit."""

import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from clickprior.attributes.values import as_text
from clickprior.counts.counting import Counts, Events
from clickprior.counts.keys import ALWAYS, Key, Keys, sides_for
from clickprior.counts.records import split
from clickprior.errors import Unavailable
from clickprior.events.commits import Transition, commit_at_once, commit_by_shard
from clickprior.events.increments import Changed
from clickprior.events.state import EventState, impression_dtype
from clickprior.schemas import Event
from clickprior.store import catalogue, names, totals
from clickprior.store.base import Store
from clickprior.store.metadata import Metadata, amend

_ATTEMPTS = 50

Log = Callable[[list[Event]], Awaitable[None]]
OnUnlisted = Callable[[list[str]], None]
OnCounted = Callable[[Changed], None]


class _Catalogued(NamedTuple):
    """The stored entries of a batch's ads and users, by their ids."""

    ads: dict[str, bytes | None]
    users: dict[str, bytes | None]

    def completed(self, impression: Event, pair_names: Collection[str]) -> Event:
        """Its ad and its user as scoring sees them."""
        ad, user = impression["ad"], impression.get("user", {})
        if stored := self.users.get(as_text(user.get("id"))):
            user = catalogue.merged(catalogue.parse_attributes(stored), user)
        ad = catalogue.merged(catalogue.attributes(self.ads[ad["id"]]), ad, never=pair_names)
        return {"ad": ad, "user": user}

    def unlisted_ads(self) -> list[str]:
        return [ad_id for ad_id, stored in self.ads.items() if not catalogue.is_listed(stored)]


class Counter:
    def __init__(
        self, store: Store, dedupe_seconds: float, log: Log | None = None, on_counted: OnCounted | None = None
    ) -> None:
        """New events go to `log` before they are counted. `on_counted` gets the shared records that changed."""
        self._store, self._log, self._on_counted = store, log, on_counted
        self._ttl_seconds = max(1, round(dedupe_seconds))
        self._first_keys: list[Key] = list(ALWAYS)
        self._stored_metadata: bytes | None = None
        self.pair_names: Collection[str] = ()  # never taken from the catalogue, which may predate the model

    def start_with(self, keys: Sequence[Key]) -> None:
        """These are what an empty store starts to count."""
        self._first_keys = list(keys)

    @staticmethod
    def warm_up() -> None:
        """Load the compiled loops that counting needs."""
        counts, one = Counts(Keys(ALWAYS, *sides_for([]))), np.ones(1, np.uint64)
        added = counts.count(Events(np.ones(1), np.ones(1), np.zeros(1), one, np.ones((1, len(ALWAYS)), np.uint64)))
        counts.records.add(one, added.cells[0, :1])
        counts.records.load(one, split(*counts.records.cells(one)))

    async def count(self, events: Sequence[Event], on_unlisted: OnUnlisted | None = None) -> list[bool]:
        """Whether each event was new. If this raises, some may have been counted, and repeating it is safe.

        `on_unlisted` gets the ids of the ads that the catalogue lacks.
        """
        accepted = [False] * len(events)
        state_names = [names.event_state(event["id"]) for event in events]
        for _ in range(_ATTEMPTS):
            states, catalogued = await self._read(events, state_names)
            if on_unlisted:
                on_unlisted(catalogued.unlisted_ads())
            new = self._new_events(events, state_names, states, catalogued)
            if new and self._log:
                await self._log(list(new.values()))
            transition = self._transition(states, [(state_names[index], event) for index, event in new.items()])
            commit = commit_by_shard if self._store.sharded else commit_at_once
            committed = await commit(self._store, transition, self._counts)
            for index in new:
                accepted[index] |= state_names[index] not in committed.lost
            if committed.changed and self._on_counted:
                self._on_counted(committed.changed)
            if committed.done:
                if renewals := catalogue.renewals(catalogued.users, time.time()):
                    await self._store.commit(renewals)
                return accepted
        raise Unavailable("Other writers keep sending the same events.")

    async def _read(
        self, events: Sequence[Event], state_names: list[bytes]
    ) -> tuple[dict[bytes, EventState], _Catalogued]:
        """The state of each id, and the catalogue's entry for each ad and user."""
        state_names = list(dict.fromkeys(state_names))
        ad_ids = list({event["ad"]["id"] for event in events if "ad" in event})
        user_ids = list({as_text(event["user"].get("id")) for event in events if "user" in event} - {""})
        entry_names = [*map(names.ad, ad_ids), *map(names.user, user_ids)]
        metadata, *stored = await self._store.read([names.METADATA, *state_names, *entry_names])
        await self._follow(metadata)
        states = dict(zip(state_names, map(EventState.decode, stored), strict=False))
        entries = stored[len(state_names) :]
        ads = dict(zip(ad_ids, entries[: len(ad_ids)], strict=True))
        users = dict(zip(user_ids, entries[len(ad_ids) :], strict=True))
        return states, _Catalogued(ads, users)

    async def _follow(self, stored: bytes | None) -> None:
        if stored is None or stored != self._stored_metadata:
            self._metadata = Metadata.parse(stored) if stored else await amend(self._store, self._first_keys)
            self._sides = sides_for(self._metadata.keys)
            self._counts = Counts(Keys(self._metadata.keys, *self._sides))
            self._stored_metadata = stored

    def _new_events(
        self,
        events: Sequence[Event],
        state_names: list[bytes],
        states: dict[bytes, EventState],
        catalogued: _Catalogued,
    ) -> dict[int, Event]:
        """By their place in the batch, and as they are logged."""
        stamp = {"received": round(time.time(), 3), "store": self._metadata.id, "keys": len(self._metadata.keys)}
        clicked = {name for name, state in states.items() if state.clicked}
        shown = {name for name, state in states.items() if state.impression}
        new = {}
        for index, (name, event) in enumerate(zip(state_names, events, strict=True)):
            seen = clicked if event["type"] == "click" else shown
            if name in seen:
                continue
            seen.add(name)
            new[index] = event | stamp
            if "ad" in event and "store" not in event:  # one that was logged has its ad and user as they were
                new[index] |= catalogued.completed(event, self.pair_names)
        return new

    def _transition(self, before: dict[bytes, EventState], new: list[tuple[bytes, Event]]) -> Transition:
        shown = {name: event for name, event in new if event["type"] == "impression"}
        click_times = {name: event["timestamp"] for name, event in new if event["type"] == "click"}
        after = dict(before)
        for name, impression in zip(shown, self._packed(list(shown.values())), strict=True):
            after[name] = EventState(impression, before[name].clicked)
        for name in click_times:
            after[name] = EventState(after[name].impression, clicked=True)
        return Transition(before, after, click_times, self._ttl_seconds)

    def _packed(self, impressions: list[Any]) -> list[bytes]:
        """Each as an `EventState` holds it."""
        if not impressions:
            return []
        viewer, ad = (side.read(impressions, stored=True) for side in self._sides)
        packed = np.zeros(len(impressions), impression_dtype(len(self._metadata.keys)))
        packed["time"] = [event["timestamp"] for event in impressions]
        packed["score"] = [event.get("score") or 0 for event in impressions]
        packed["version"] = [_version_record(event) for event in impressions]
        packed["cells"] = self._counts.keys.cells(viewer.tokens, ad.tokens)
        rows: list[bytes] = packed.view(f"V{packed.itemsize}").tolist()
        return rows


def _version_record(impression: Event) -> int:
    scored = impression.get("model_version") and impression.get("score") is not None
    return totals.version_record(impression["model_version"]) if scored else 0
