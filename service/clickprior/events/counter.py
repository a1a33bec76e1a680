"""Counting events in a store, each exactly once: find the new ones, log them, and commit."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from clickprior.attributes.values import as_user_id
from clickprior.counts.counting import Counts, Events
from clickprior.counts.keys import ALWAYS, Key, Keys, sides_for
from clickprior.counts.records import split
from clickprior.errors import Unavailable
from clickprior.events.commits import ATTEMPTS, Transition, commit
from clickprior.events.completing import Copying, copied_of_ad
from clickprior.events.increments import Changed, Target
from clickprior.events.logged import Logged, as_logged
from clickprior.events.state import EventState, Stage, packed, scored_by
from clickprior.events.tickets import Tickets
from clickprior.schemas import Event
from clickprior.store import catalogue, names
from clickprior.store.base import Store
from clickprior.store.metadata import Metadata, amend

SLICE_EVENTS = 250
"""Scoring gets a turn after this many."""

Log = Callable[[list[Logged]], Awaitable[None]]
OnUnlisted = Callable[[list[str]], None]
OnCounted = Callable[[Changed], None]
IsSure = Callable[[Metadata], bool]


class _New(NamedTuple):
    """An event that the store did not know."""

    event: Event  # with its ad and its user completed
    logged: Logged


class _Batch:
    """Events that are received at one moment and logged in one write."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.events, self.received = events, round(time.time(), 3)
        self.new: dict[int, _New] = {}  # by their place
        self.closes: dict[str, float] = {}  # by id
        self.seen: set[tuple[str, str]] = set()  # the type and the id of each event
        self.accepted = [False] * len(events)

    def slices(self) -> list[range]:
        places = range(len(self.events))
        return [places[start : start + SLICE_EVENTS] for start in places[::SLICE_EVENTS]]

    def new_impressions(self, places: range) -> list[Event]:
        """As they were sent."""
        new = [self.events[place] for place in places if place in self.new]
        return [event for event in new if event["type"] == "impression"]


class _Read(NamedTuple):
    state_names: list[bytes]
    states: list[EventState]
    others: list[bytes | None]


class _Catalogued(NamedTuple):
    """The stored entries of a batch's ads and users, by their ids."""

    ads: dict[str, bytes | None]
    users: dict[str, bytes | None]

    def completed(self, impression: Event, pair_names: Collection[str], of_ads: Copying, of_users: Copying) -> Event:
        """Its ad and its user as scoring sees them, but for the catalogue's texts and vectors."""
        ad, user = impression["ad"], impression.get("user", {})
        if stored := self.users.get(as_user_id(user.get("id"))):
            user = catalogue.merged(of_users.copied(stored), user)
        ad = catalogue.merged(copied_of_ad(of_ads, self.ads[ad["id"]]), ad, never=pair_names)
        return {"ad": ad, "user": user}

    def unlisted_ads(self) -> list[str]:
        return [ad_id for ad_id, stored in self.ads.items() if not catalogue.is_listed(stored)]


class Counter:
    def __init__(
        self,
        store: Store,
        dedupe_seconds: float,
        log: Log | None = None,
        on_counted: OnCounted | None = None,
        is_sure: IsSure = lambda _: False,
    ) -> None:
        """New events go to `log` before they are counted. `on_counted` gets the shared records that changed."""
        self._store, self._log, self._on_counted, self._is_sure = store, log, on_counted, is_sure
        self._window_seconds = max(1.0, dedupe_seconds)
        self._first_keys: list[Key] = list(ALWAYS)
        self._stored_metadata: bytes | None = None
        self._use(Metadata(keys=self._first_keys))
        self.pair_names: Collection[str] = ()  # never taken from the catalogue, which may predate the model
        self.ad_copying = self.user_copying = Copying()
        self.tickets: Tickets | None = None  # while a canary or a shadow runs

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
        batch, tickets = _Batch(events), self.tickets
        for places in batch.slices():
            await self._find_new(batch, places, on_unlisted)
            if tickets and (impressions := batch.new_impressions(places)):
                await tickets.issue(impressions, batch.closes, batch.received)
            await asyncio.sleep(0)
        if batch.new and self._log:
            await self._log([new.logged for new in batch.new.values()])
        for places in batch.slices():
            if self._store.sharded or any(place in batch.new for place in places):
                await self._commit(batch, places)
            if tickets:
                await tickets.settle(await self._stages(batch, places), batch.received)
        return batch.accepted

    async def _stages(self, batch: _Batch, places: range) -> dict[str, Stage]:
        ids = [batch.events[place]["id"] for place in places]
        states = (await self._read(ids)).states
        return {event_id: state.at(batch.received).stage for event_id, state in zip(ids, states, strict=True)}

    async def _find_new(self, batch: _Batch, places: range, on_unlisted: OnUnlisted | None) -> None:
        events = [batch.events[place] for place in places]
        ad_ids = list({event["ad"]["id"] for event in events if "ad" in event})
        user_ids = list({as_user_id(event["user"].get("id")) for event in events if "user" in event} - {""})
        entry_names = [*map(names.ad, ad_ids), *map(names.user, user_ids)]
        _, states, entries = await self._read([event["id"] for event in events], entry_names)
        ads = dict(zip(ad_ids, entries[: len(ad_ids)], strict=True))
        catalogued = _Catalogued(ads, users=dict(zip(user_ids, entries[len(ad_ids) :], strict=True)))
        if on_unlisted:
            on_unlisted(catalogued.unlisted_ads())

        sure, window_end = self._is_sure(self._metadata), round(batch.received + self._window_seconds, 3)
        viewer_side, ad_side = self._sides
        of_ads, of_users = self.ad_copying.counting(ad_side), self.user_copying.counting(viewer_side)
        for place, event, stored in zip(places, events, states, strict=True):
            state, is_click = stored.at(batch.received), event["type"] == "click"
            if (state.clicked if is_click else state.impression) or (event["type"], event["id"]) in batch.seen:
                continue
            batch.seen.add((event["type"], event["id"]))
            closes = batch.closes.setdefault(event["id"], state.closes or window_end)
            whole = event if is_click else event | catalogued.completed(event, self.pair_names, of_ads, of_users)
            batch.new[place] = _New(whole, as_logged(whole, batch.received, closes, sure))
        renewals = catalogue.renewals(catalogued.users, batch.received)
        renewals += catalogue.renewals(catalogued.ads, batch.received, catalogue.ADS)
        if renewals:
            await self._store.commit(renewals)

    async def _commit(self, batch: _Batch, places: range) -> None:
        """The store is read again now that the events are logged.

        So they go to the generation in use, or else to one whose successor has yet to fold the log.
        """
        for _ in range(ATTEMPTS):
            state_names, states, _ = await self._read([batch.events[place]["id"] for place in places])
            name_at, stored = dict(zip(places, state_names, strict=True)), dict(zip(state_names, states, strict=True))
            after = {name: state.at(batch.received) for name, state in stored.items()}
            new = {place: batch.new[place] for place in places if place in batch.new}
            added, click_times = [], {}
            for place, brought in zip(new, self._as_states(list(new.values())), strict=True):
                name = name_at[place]
                if (joined := after[name].joined(brought)) is not after[name]:
                    after[name] = joined
                    added.append(place)
                if brought.clicked:
                    click_times[name] = new[place].event["timestamp"]
            committed = await commit(self._target, Transition(stored, after, click_times, batch.received))
            for place in added:
                batch.accepted[place] |= name_at[place] not in committed.lost
            if committed.changed and self._on_counted:
                self._on_counted(committed.changed)
            if committed.done:
                return
        raise Unavailable("Other writers keep sending the same events.")

    async def _read(self, ids: list[str], other_names: Sequence[bytes] = ()) -> _Read:
        """In the generation that is in use."""
        while True:
            generation = self._target.generation
            state_names = list(map(generation.event_state, ids))
            metadata, *stored = await self._store.read([names.METADATA, *state_names, *other_names])
            if metadata is None or metadata != self._stored_metadata:
                self._use(Metadata.parse(metadata) if metadata else await amend(self._store, self._first_keys))
                self._stored_metadata = metadata
            if self._metadata.generation == generation.id:
                return _Read(state_names, list(map(EventState.decode, stored[: len(ids)])), stored[len(ids) :])

    def _use(self, metadata: Metadata) -> None:
        self._metadata, self._sides = metadata, sides_for(metadata.keys)
        self._target = Target(self._store, metadata.names, Counts(Keys(metadata.keys, *self._sides)))

    def _as_states(self, new: list[_New]) -> list[EventState]:
        """The state that each event would give its id, were it the only one."""
        impressions = iter(self._packed([event for event, _ in new if event["type"] == "impression"]))
        return [
            EventState(next(impressions), logged.closes)
            if event["type"] == "impression"
            else EventState(b"", logged.closes, clicked=True)
            for event, logged in new
        ]

    def _packed(self, impressions: list[Any]) -> list[bytes]:
        if not impressions:
            return []
        viewer, ad = (side.read(impressions, stored=True) for side in self._sides)
        return packed(
            times=[event["timestamp"] for event in impressions],
            scores=[event.get("score") or 0 for event in impressions],
            versions=np.array([scored_by(e.get("model_version"), e.get("score")) for e in impressions], np.uint64),
            cells=self._target.counts.keys.cells(viewer.tokens, ad.tokens),
        )
