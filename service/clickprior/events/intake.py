"""Taking in events and ads: checked whole, logged durably, then counted."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from typing import Any

from clickprior.attributes.fields import Fields, Group
from clickprior.attributes.values import as_text
from clickprior.errors import FieldError
from clickprior.events.counter import Counter, OnCounted
from clickprior.events.event_log import EventLog
from clickprior.schemas import AdsRequest, AdsResponse, Event, EventsRequest, EventsResponse, seconds
from clickprior.settings import Settings
from clickprior.store import catalogue, totals
from clickprior.store.base import Store

CLOCK_SLACK_SECONDS = 300
"""An event from further in the future is refused: it would decay every count that it touches."""
SLICE_EVENTS = 250
"""Scoring gets a turn after this many."""


class Intake:
    def __init__(self, settings: Settings, store: Store, on_counted: OnCounted) -> None:
        self._store = store
        self._events, self._ads = (EventLog(settings.event_log_url, topic) for topic in ("events", "ads"))
        self._writing = ThreadPoolExecutor(1, "clickprior-log")
        self.counter = Counter(store, settings.dedupe_hours * 3600, self._log_events, on_counted)
        self._waiting: list[tuple[list[Event], asyncio.Future[int]]] = []
        self._draining: asyncio.Task[None] | None = None

    async def events(self, request: EventsRequest, fields: Fields) -> EventsResponse:
        now, ignored = time.time(), set[str]()
        events = [_checked(event, index, fields, now, ignored) for index, event in enumerate(request.events)]
        await self._refuse_future(events, now)
        accepted = 0
        if events:
            self._waiting.append((events, future := asyncio.get_running_loop().create_future()))
            if self._draining is None or self._draining.done():
                self._draining = asyncio.create_task(self._drain())
            accepted = await future
        return EventsResponse(accepted=accepted, duplicates=len(events) - accepted, ignored=sorted(ignored))

    async def _refuse_future(self, events: Sequence[Event], now: float) -> None:
        limit = now + CLOCK_SLACK_SECONDS
        if any(event["timestamp"] > limit for event in events):
            # A store that was backfilled from a log ahead of the clock, a simulated one say, keeps that log's time.
            newest = (await totals.read_total(self._store))["last"][0]
            limit = newest + 86_400 if newest > limit + CLOCK_SLACK_SECONDS else limit
            for index, event in enumerate(events):
                if event["timestamp"] > limit:
                    raise FieldError("is in the future; check the sender's clock", "events", index, "timestamp")

    async def _drain(self) -> None:
        """Requests that arrive while one batch is being written share the next batch's round trips and fsync."""
        while self._waiting:
            requests, self._waiting = self._waiting, []
            queue = [(e["timestamp"], owner, e) for owner, (events, _) in enumerate(requests) for e in events]
            queue.sort(key=itemgetter(0))
            accepted, left = [0] * len(requests), [len(events) for events, _ in requests]
            try:
                for start in range(0, len(queue), SLICE_EVENTS):
                    _, owners, events = zip(*queue[start : start + SLICE_EVENTS], strict=True)
                    for owner, new in zip(owners, await self.counter.count(events), strict=True):
                        accepted[owner] += new
                        left[owner] -= 1
                        if not left[owner] and not (answer := requests[owner][1]).done():
                            answer.set_result(accepted[owner])
            except Exception as error:
                for _, answer in requests:
                    if not answer.done():
                        answer.set_exception(error)

    async def _log_events(self, events: list[Event]) -> None:
        await asyncio.get_running_loop().run_in_executor(self._writing, self._events.write, events)

    async def ads(self, request: AdsRequest, fields: Fields) -> AdsResponse:
        ignored = set[str]()
        ads = [_checked_ad(ad, fields.ad, ignored, "ads", index) for index, ad in enumerate(request.ads)]
        if writes := catalogue.writes(ads, catalogue.PUT):
            records = [{"received": time.time(), "ad": ad} for ad in ads]
            await asyncio.get_running_loop().run_in_executor(self._writing, self._ads.write, records)
            await self._store.commit(writes)
        return AdsResponse(stored=len(writes), ignored=sorted(ignored))

    async def close(self) -> None:
        if self._draining:
            await self._draining
        self._writing.shutdown()
        self._events.close()
        self._ads.close()


def _checked(event: Any, index: int, fields: Fields, now: float, ignored: set[str]) -> Event:
    """The event itself, which this changes."""
    event["id"], event["timestamp"] = _id(event["id"], "events", index, "id"), seconds(event.get("timestamp"), now)
    if not 0 <= event["timestamp"] < 1e11:
        raise FieldError("must be after 1970", "events", index, "timestamp")
    if event["type"] == "impression":
        _check(event.setdefault("user", {}), fields.user, "user", ignored, "events", index, "user")
        _check(event.setdefault("context", {}), fields.context, "context", ignored, "events", index, "context")
        if type(ad := event["ad"]) is dict:
            _check(ad, fields.ad, "ad", ignored, "events", index, "ad")
            ad["id"] = as_text(ad.get("id"))
        else:
            event["ad"] = {"id": _id(ad, "events", index, "ad")}
    return event  # type: ignore[no-any-return]


def _checked_ad(ad: Mapping[str, Any], group: Group, ignored: set[str], *where: str | int) -> dict[str, Any]:
    _check(ad, group, "ad", ignored, *where)
    return {**ad, "id": _id(ad["id"], *where, "id")}


def _check(record: Mapping[str, Any], group: Group, source: str, ignored: set[str], *where: str | int) -> None:
    for name, problem in group.problems(record).items():
        raise FieldError(problem, *where, name)
    ignored.update(group.unread(record, source))


def _id(value: Any, *where: str | int) -> str:
    if not (text := as_text(value)):
        raise FieldError("must not be empty or null", *where)
    return text
