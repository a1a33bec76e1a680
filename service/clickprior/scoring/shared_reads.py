"""Store reads for scoring: concurrent requests share a round trip, and none waits past its deadline."""

import asyncio
import logging
from collections.abc import Sequence

from clickprior.errors import Unavailable
from clickprior.store.base import Store

logger = logging.getLogger("clickprior")
Reply = asyncio.Future[list[bytes | None] | None]
TICKS = 8
"""A deadline is counted in this many turns of the event loop, so that a busy worker does not blame the store."""
SECONDS_PER_NAME = 5e-6


class SharedReads:
    """One task owns the round trip. A request that gives up leaves it running, so replies never shift."""

    def __init__(self, store: Store, deadline_seconds: float) -> None:
        self._store, self._deadline_seconds = store, deadline_seconds
        self._waiting: list[tuple[Sequence[bytes], Reply]] = []
        self._ticks_left: dict[Reply, float] = {}
        self._reading: asyncio.Task[None] | None = None
        self._ticking = False
        self.failing = False

    def read(self, names: Sequence[bytes]) -> Reply:
        """Resolves to the values, or to None if the store fails or is late."""
        loop = asyncio.get_running_loop()
        reply: Reply = loop.create_future()
        self._waiting.append((names, reply))
        self._ticks_left[reply] = TICKS * (1 + len(names) * SECONDS_PER_NAME / self._deadline_seconds)
        if self._reading is None:
            self._reading = loop.create_task(self._read_all())
        if not self._ticking:
            self._ticking = True
            loop.call_later(self._deadline_seconds / TICKS, self._tick)
        return reply

    async def _read_all(self) -> None:
        try:
            while self._waiting:
                sent, self._waiting = self._waiting, []
                try:
                    values = await self._store.read([name for names, _ in sent for name in names])
                except Unavailable as error:
                    values = None
                    if not self.failing:
                        logger.warning("Scores are degraded. %s", error)
                self.failing, start = values is None, 0
                for names, reply in sent:
                    self._resolve(reply, values and values[start : start + len(names)])
                    start += len(names)
        finally:
            self._reading = None

    def _resolve(self, reply: Reply, values: list[bytes | None] | None) -> None:
        self._ticks_left.pop(reply, None)
        if not reply.done():
            reply.set_result(values)

    def _tick(self) -> None:
        self._ticks_left = {reply: left - 1 for reply, left in self._ticks_left.items()}
        if late := [reply for reply, left in self._ticks_left.items() if left < 0.5]:
            for reply in late:
                self._resolve(reply, None)
            self._waiting = [(names, reply) for names, reply in self._waiting if not reply.done()]
        self._ticking = bool(self._ticks_left)
        if self._ticking:
            asyncio.get_running_loop().call_later(self._deadline_seconds / TICKS, self._tick)
