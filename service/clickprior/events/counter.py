"""Counting events in a store, each exactly once: find the new ones, log them, and commit."""

import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from clickprior.attributes.fields import Record
from clickprior.attributes.values import as_user_id
from clickprior.counts.counting import Counts, Events
from clickprior.counts.keys import ALWAYS, Key, Keys, sides_for
from clickprior.errors import Unavailable
from clickprior.events.buckets import Found
from clickprior.events.commits import ATTEMPTS, OnCounted, Transition, commit
from clickprior.events.completing import Completer, Copying, completer_for
from clickprior.events.impressions import Packer
from clickprior.events.increments import Target
from clickprior.events.logged import Logged, LoggedImpression, as_objects, without_ids
from clickprior.events.state import UNSEEN, EventState, Stage
from clickprior.events.tickets import Tickets
from clickprior.events.versions import Versions
from clickprior.schemas import Event
from clickprior.store import catalogue, names
from clickprior.store.base import Store
from clickprior.store.metadata import Metadata, amend

SLICE_EVENTS = 50
"""Work is done on so many events between two round trips, which give scoring its turn, in Redis too."""
BACKLOG_EVENTS, LARGE_SLICE_EVENTS = 200, 125
"""A batch of more than this is a backlog. It is cleared in larger slices, whose events share more of their writes.

So is any batch on a Cluster, where a slice costs two scripts for each shard however few events it has.
"""
_MOST_WINDOW_SECONDS = 1e10  # what a state has bits for

Log = Callable[[list[Logged]], Awaitable[None]]
OnUnlisted = Callable[[list[str]], None]
IsSure = Callable[[Metadata], bool]


class _Batch:
    """Events that are received at one moment and logged in one write."""

    def __init__(self, window_seconds: float) -> None:
        self.received = round(time.time(), 3)
        self.window_end = round(self.received + window_seconds, 3)
        self.closes: dict[str, float] = {}  # by id
        self.shown: set[str] = set()  # the ids of the new impressions
        self.clicked: set[str] = set()


class _Catalogued(NamedTuple):
    """The stored entries of a slice's ads and users, by their ids."""

    ads: dict[str, bytes | None]
    users: dict[str, bytes | None]
    user_ids: list[str]  # of the new impressions


class _Slice:
    """Some events of a batch. Those that the store did not know are *new*, and are held as columns."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.events, self.accepted = events, [False] * len(events)
        self.target: Target | None = None
        self.routes: list[bytes] = []  # of all the events, in that target
        self.clicks: dict[int, Logged] = {}  # the new ones, by their place
        self.impressions: dict[int, LoggedImpression] = {}
        self.parties: dict[str, list[Record]] = {}  # of those, completed

    def choose_new(self, batch: _Batch, found: Found, sure: bool) -> dict[int, Event]:
        """Note the new clicks, and return the new impressions by their place."""
        shown, now = {}, batch.received
        for place, (event, state) in enumerate(zip(self.events, map(found.states.get, self.routes), strict=True)):
            event_id, is_click = event["id"], event["type"] == "click"
            seen, closes = batch.clicked if is_click else batch.shown, batch.window_end
            if state and now < state.closes:
                closes = state.closes
                if state.clicked if is_click else state.impression:
                    continue
            if event_id not in seen:
                seen.add(event_id)
                closes = batch.closes.setdefault(event_id, closes)
                if is_click:
                    self.clicks[place] = Logged("click", event_id, float(event["timestamp"]), now, closes, sure)
                else:
                    shown[place] = event
        return shown

    def describe(
        self, shown: dict[int, Event], catalogued: _Catalogued, completer: Completer, batch: _Batch, sure: bool
    ) -> None:
        """Note the new impressions, completed from the catalogue."""
        ads, users, user_ids = catalogued
        new_users = completer.users([event.get("user", {}) for event in shown.values()], map(users.get, user_ids))
        new_ads = [completer.ad(event["ad"], ads[event["ad"]["id"]]) for event in shown.values()]
        contexts = [event.get("context", {}) for event in shown.values()]
        self.parties = {"user": new_users, "context": contexts, "ad": [ad for ad, _ in new_ads]}
        described = zip(user_ids, without_ids(new_users), as_objects(contexts), new_ads, strict=True)
        self.impressions = {
            place: LoggedImpression(
                type="impression",
                id=event["id"],
                timestamp=float(event["timestamp"]),
                received=batch.received,
                closes=batch.closes[event["id"]],
                sure=sure,
                user_id=user_id or None,
                ad_id=ad["id"] or None,
                user=user_text,
                context=context_text,
                ad=ad_text,
                position=event.get("position"),
                score=event.get("score"),
                model_version=event.get("model_version"),
            )
            for (place, event), (user_id, user_text, context_text, (ad, ad_text)) in zip(
                shown.items(), described, strict=True
            )
        }

    def logged(self) -> list[Logged]:
        new = self.clicks | self.impressions
        return [new[place] for place in sorted(new)]

    def brought(self, packer: Packer, known: Versions) -> dict[int, EventState]:
        """The state that each new event would give its id, were it the only one."""
        states = {place: EventState(b"", click.closes, clicked=True) for place, click in self.clicks.items()}
        if shown := self.impressions.values():
            records = [0 if each.score is None else known.record(each.model_version, each.received) for each in shown]
            versions = np.array(records, np.uint64)
            scores = np.array([each.score or 0.0 for each in shown])
            packed = packer.pack([each.timestamp for each in shown], scores, versions, self.parties)
            for (place, impression), own in zip(self.impressions.items(), packed, strict=True):
                states[place] = EventState(own, impression.closes)
        return states


class _Read(NamedTuple):
    target: Target
    found: Found
    others: list[bytes | None]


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
        self._window_seconds = min(max(1.0, dedupe_seconds), _MOST_WINDOW_SECONDS)
        self._first_keys: list[Key] = list(ALWAYS)
        self._stored_metadata: bytes | None = None
        self._metadata = Metadata(keys=self._first_keys)
        self._target = Target(store, self._metadata.names, self._first_keys)
        self.pair_names: Collection[str] = ()  # never taken from the catalogue, which may predate the model
        self.ad_copying = self.user_copying = Copying()
        self.versions = Versions()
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
        counts.records.load(one, counts.records.packed(one))

    async def count(self, events: Sequence[Event], on_unlisted: OnUnlisted | None = None) -> list[bool]:
        """Whether each event was new. If this raises, some may have been counted, and repeating it is safe.

        `on_unlisted` gets the ids of the ads that the catalogue lacks. Several calls may be under way.
        """
        batch, tickets, logged = _Batch(self._window_seconds), self.tickets, []
        size = LARGE_SLICE_EVENTS if len(events) > BACKLOG_EVENTS or self._store.sharded else SLICE_EVENTS
        slices = [_Slice(events[start : start + size]) for start in range(0, len(events), size)]
        for part in slices:
            await self._find_new(batch, part, on_unlisted)
            logged += part.logged()
            if tickets and part.impressions:
                await tickets.issue([part.events[place] for place in part.impressions], batch.closes, batch.received)
        if logged and self._log:
            await self._log(logged)
        for part in slices:
            if self._store.sharded or part.impressions or part.clicks:
                await self._commit(part, batch.received)
            if tickets:
                await tickets.settle(await self._stages(part, batch.received), batch.received)
        return [accepted for part in slices for accepted in part.accepted]

    async def _stages(self, part: _Slice, now: float) -> dict[str, Stage]:
        states = (await self._read(part)).found.states
        return {e["id"]: Stage(states[route].at(now).stage) for e, route in zip(part.events, part.routes, strict=True)}

    async def _find_new(self, batch: _Batch, part: _Slice, on_unlisted: OnUnlisted | None) -> None:
        user_ids = [as_user_id(event["user"].get("id")) if "user" in event else "" for event in part.events]
        ad_ids, known_users = {event["ad"]["id"] for event in part.events if "ad" in event}, set(user_ids) - {""}
        target, found, entries = await self._read(part, [*map(names.ad, ad_ids), *map(names.user, known_users)])
        ads = dict(zip(ad_ids, entries[: len(ad_ids)], strict=True))
        users = dict(zip(known_users, entries[len(ad_ids) :], strict=True))
        if on_unlisted:
            on_unlisted([ad_id for ad_id, stored in ads.items() if not catalogue.is_listed(stored)])

        now, sure = batch.received, self._is_sure(self._metadata)
        shown = part.choose_new(batch, found, sure)
        catalogued = _Catalogued(ads, users, list(map(user_ids.__getitem__, shown)))
        part.describe(shown, catalogued, self._completer(target.packer), batch, sure)
        if renewals := catalogue.renewals(users, now) + catalogue.renewals(ads, now, catalogue.ADS):
            await self._store.commit(renewals)

    def _completer(self, packer: Packer) -> Completer:
        of_ads, of_users = self.ad_copying.counting(packer.ad_side), self.user_copying.counting(packer.viewer_side)
        return completer_for(of_ads, of_users, frozenset(self.pair_names))

    async def _commit(self, part: _Slice, now: float) -> None:
        """The store is read again now that the events are logged.

        So they go to the generation in use, or else to one whose successor has yet to fold the log.
        """
        for _ in range(ATTEMPTS):
            target, found, _ = await self._read(part)
            after = {route: state if now < state.closes else UNSEEN for route, state in found.states.items()}
            routes, added = part.routes, []
            for place, brought in part.brought(target.packer, self.versions).items():
                state = after[routes[place]]
                if (joined := state.joined(brought)) is not state:
                    after[routes[place]] = joined
                    added.append(place)
            click_times = {routes[place]: click.timestamp for place, click in part.clicks.items()}
            lost, done = await commit(target, Transition(found, after, click_times, now), self._on_counted)
            for place in added:
                part.accepted[place] |= found.homes[routes[place]] not in lost
            if done:
                return
        raise Unavailable("Other writers keep sending the same events.")

    async def _read(self, part: _Slice, other_names: Sequence[bytes] = ()) -> _Read:
        """The states of its events, in the generation that is in use."""
        while True:
            target = self._target
            if part.target is not target:
                part.target, part.routes = target, target.generation.routes([event["id"] for event in part.events])
            found, (stored, *others) = await target.buckets.find(part.routes, [names.METADATA, *other_names])
            metadata = self._metadata
            if stored is None or stored != self._stored_metadata:
                metadata = Metadata.parse(stored) if stored else await amend(self._store, self._first_keys)
                self._metadata, self._stored_metadata = metadata, stored
                if (metadata.generation, metadata.keys) != (self._target.generation.id, self._target.packer.keys.names):
                    self._target = Target(self._store, metadata.names, metadata.keys)
            if metadata.generation == target.generation.id:
                return _Read(target, found, others)
