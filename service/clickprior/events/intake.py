"""Taking in events: checked whole, logged durably, then counted."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, chain
from operator import itemgetter
from typing import NamedTuple

from clickprior.attributes.fields import Fields
from clickprior.bodies import Listing
from clickprior.events.checking import Checker
from clickprior.events.commits import OnCounted
from clickprior.events.counter import BACKLOG_EVENTS, Counter, IsSure
from clickprior.events.event_log import EventLog
from clickprior.events.logged import Logged
from clickprior.schemas import MAX_EVENTS, Event, EventsResponse
from clickprior.settings import Settings
from clickprior.store import catalogue
from clickprior.store.base import Store

LANES = 3
"""So many batches may be counted at once, so that the worker has something to do while Redis or the disk works."""
SLICES_TOGETHER = 32
"""A larger request is logged and counted in several batches, once all of it has been checked."""
FindMissing = Callable[[Sequence[Event]], list[str]]


class _Counted(NamedTuple):
    accepted: int
    unlisted: set[str]  # the ads that the catalogue lacks, of all the requests that were counted together


class _Request(NamedTuple):
    events: list[Event]
    answer: asyncio.Future[_Counted]


class Intake:
    def __init__(self, settings: Settings, store: Store, on_counted: OnCounted, is_sure: IsSure) -> None:
        self._events = EventLog(settings.event_log_url, "events")
        self._writing = ThreadPoolExecutor(1, "clickprior-log")
        self.counter = Counter(store, settings.dedupe_hours * 3600, self._log_events, on_counted, is_sure)
        self._waiting: list[_Request] = []
        self._lanes: list[asyncio.Task[None]] = []

    async def events(self, listing: Listing, fields: Fields, find_missing: FindMissing | None = None) -> EventsResponse:
        now, checker, parts, missing = time.time(), Checker(fields), [], set[str]()
        async for first, events in listing:
            checker.events(events, first, now)
            missing.update(find_missing(events) if find_missing else ())
            parts.append(events)
        accepted, unknown_ads = 0, []
        for events in _batches(parts):
            self._waiting.append(_Request(events, future := asyncio.get_running_loop().create_future()))
            self._open_a_lane()
            counted = await future
            accepted += counted.accepted
            unknown_ads += _unknown_ads(events, counted.unlisted, fields)
        return EventsResponse(
            accepted=accepted,
            duplicates=sum(map(len, parts)) - accepted,
            ignored=sorted(checker.ignored),
            unknown_ads=list(dict.fromkeys(unknown_ads)),
            missing=sorted(missing),
        )

    def _open_a_lane(self) -> None:
        """A few events wait for the lane that is open, since a batch has a cost of its own."""
        self._lanes = [lane for lane in self._lanes if not lane.done()]
        if not self._lanes or (
            len(self._lanes) < LANES and sum(len(request.events) for request in self._waiting) >= BACKLOG_EVENTS
        ):
            self._lanes.append(asyncio.create_task(self._drain()))

    async def _drain(self) -> None:
        """Requests that arrive while one batch is being written share the next batch's round trips and fsync."""
        while self._waiting:
            sizes = list(accumulate(len(request.events) for request in self._waiting))
            share = min(max(BACKLOG_EVENTS, sizes[-1] // 2), MAX_EVENTS)  # the rest is for the next lane
            taken = max(1, sum(size <= share for size in sizes))
            requests, self._waiting = self._waiting[:taken], self._waiting[taken:]
            try:
                await self._count(requests)
            except Exception as error:
                for request in requests:
                    if not request.answer.done():
                        request.answer.set_exception(error)

    async def _count(self, requests: list[_Request]) -> None:
        queue = [(e["timestamp"], owner, e) for owner, request in enumerate(requests) for e in request.events]
        _, owners, events = zip(*sorted(queue, key=itemgetter(0)), strict=True)
        accepted, unlisted = [0] * len(requests), set[str]()
        for owner, new in zip(owners, await self.counter.count(events, unlisted.update), strict=True):
            accepted[owner] += new
        for request, own in zip(requests, accepted, strict=True):
            if not request.answer.done():
                request.answer.set_result(_Counted(own, unlisted))

    async def _log_events(self, events: list[Logged]) -> None:
        await asyncio.get_running_loop().run_in_executor(self._writing, self._events.write, events)

    async def close(self) -> None:
        await asyncio.gather(*self._lanes)
        self._writing.shutdown()
        self._events.close()


def _batches(parts: list[list[Event]]) -> list[list[Event]]:
    """In time order, so that clicks that are listed after all the impressions still count among them."""
    events = sorted(chain(*parts), key=itemgetter("timestamp"))
    count = math.ceil(len(parts) / SLICES_TOGETHER)
    return [events[len(events) * n // count : len(events) * (n + 1) // count] for n in range(count)]


def _unknown_ads(events: Sequence[Event], unlisted: set[str], fields: Fields) -> list[str]:
    if not unlisted:
        return []
    ads = [event["ad"] for event in events if "ad" in event and event["ad"]["id"] in unlisted]
    return [ad["id"] for ad in ads if catalogue.is_bare(ad, fields.ad.names)]
