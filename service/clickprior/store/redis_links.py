"""Connections to Redis that carry packed commands, any number at a time.

redis-py opens each one, so that its URLs, passwords, TLS and Sentinels all work. Its own way of sending, through a
pool with timers for each command, costs a worker several times what the commands do.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import hiredis
from redis.exceptions import ConnectionError, RedisError, ResponseError, TimeoutError

Replies = asyncio.Future[list[Any]]
"""One for each command. A failure is a `RedisError` in its place, and is never raised."""
_INCOMPLETE = object()
_TICKS = 4
"""A timeout is counted in this many turns of the event loop, so that a busy worker does not blame Redis."""


class _Sent(NamedTuple):
    commands: int
    replies: list[Any]
    future: Replies


class _Stream(asyncio.Protocol):
    """Replies come in the order of the commands, so one whose caller has gone is still read, and dropped."""

    def __init__(self, writer: asyncio.StreamWriter, timeout_seconds: float) -> None:
        self._writer, self._tick_seconds = writer, timeout_seconds / _TICKS
        self._loop = asyncio.get_running_loop()
        self._reader = hiredis.Reader(replyError=ResponseError, notEnoughData=_INCOMPLETE)
        self._sent: deque[_Sent] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._silent_ticks = 0
        writer.transport.set_protocol(self)

    def is_open(self) -> bool:
        return not self._writer.transport.is_closing()

    def send(self, packed: bytes, commands: int) -> Replies:
        future: Replies = self._loop.create_future()
        self._sent.append(_Sent(commands, [], future))
        self._writer.transport.write(packed)
        self._timer = self._timer or self._loop.call_later(self._tick_seconds, self._tick)
        return future

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        self._silent_ticks = 0
        while self._sent:
            commands, replies, future = self._sent[0]
            replies += islice(iter(self._reader.gets, _INCOMPLETE), commands - len(replies))
            if len(replies) < commands:
                return
            self._sent.popleft()
            if not future.done():
                future.set_result(replies)

    def _tick(self) -> None:
        self._timer = self._loop.call_later(self._tick_seconds, self._tick) if self._sent else None
        self._silent_ticks += bool(self._sent)
        if self._silent_ticks > _TICKS:
            self.end(TimeoutError())

    def connection_lost(self, _: Exception | None) -> None:
        self.end(ConnectionError())

    def end(self, failure: RedisError) -> None:
        self._writer.transport.abort()
        if self._timer:
            self._timer.cancel()
        while self._sent:
            commands, replies, future = self._sent.popleft()
            if not future.done():
                future.set_result(replies + [failure] * (commands - len(replies)))


class Link:
    """A connection that is opened when it is needed, and again after it has ended."""

    def __init__(self, new_connection: Callable[[], Any]) -> None:
        self._new_connection = new_connection
        self._stream: _Stream | None = None
        self._opening: asyncio.Task[_Stream | RedisError] | None = None

    def is_open(self) -> bool:
        return bool(self._stream and self._stream.is_open())

    def send(self, packed: bytes, commands: int = 1) -> Replies:
        if self._stream and self._stream.is_open():
            return self._stream.send(packed, commands)
        if self._opening is None or self._opening.done():
            self._opening = asyncio.create_task(self._open())
        return asyncio.create_task(self._send_once_open(self._opening, packed, commands))

    async def _send_once_open(
        self, opening: asyncio.Task[_Stream | RedisError], packed: bytes, commands: int
    ) -> list[Any]:
        opened = await asyncio.shield(opening)
        if isinstance(opened, RedisError):
            return [opened] * commands
        return await opened.send(packed, commands) if opened.is_open() else [ConnectionError()] * commands

    async def _open(self) -> _Stream | RedisError:
        connection = self._new_connection()
        try:
            await connection.connect()
        except TimeoutError, OSError:  # worth another try, since it may be this process that stood still
            return ConnectionError()
        except RedisError as failure:
            return failure
        writer, connection._writer, connection._reader = connection._writer, None, None
        self._stream = _Stream(writer, connection.socket_timeout)
        return self._stream

    def drop(self) -> None:
        if self._stream:
            self._stream.end(ConnectionError())

    async def close(self) -> None:
        while self._opening and self._opening.cancel():
            await asyncio.wait([self._opening], timeout=0.1)
        self.drop()
        await asyncio.sleep(0)  # the socket closes on the loop's next turn
