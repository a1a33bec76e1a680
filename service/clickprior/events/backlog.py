"""How much of the event log waits to be folded, for the metrics."""

import asyncio
import time
from contextlib import suppress

from clickprior.events.event_log import EventLog, Waiting

PATIENCE_SECONDS = 0.5
REST = 100
"""A listing is followed by a rest so many times as long, since a neglected log in S3 has millions of objects."""


class Backlog:
    def __init__(self, event_log_url: str) -> None:
        self._log = EventLog(event_log_url, "events")
        self._waiting, self._rest_until = Waiting(), 0.0
        self._listing: asyncio.Task[None] | None = None

    async def measure(self) -> Waiting:
        """As it was last seen, if the log is slow or cannot be read."""
        if time.monotonic() >= self._rest_until and (self._listing is None or self._listing.done()):
            self._listing = asyncio.create_task(asyncio.to_thread(self._list))
            await asyncio.wait([self._listing], timeout=PATIENCE_SECONDS)
        return self._waiting

    def _list(self) -> None:
        started = time.monotonic()
        with suppress(Exception):  # each file system has errors of its own
            self._waiting = self._log.waiting()
        self._rest_until = started + REST * (time.monotonic() - started)
