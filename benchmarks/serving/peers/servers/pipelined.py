"""One connection to Redis that all requests share. hiredis packs the commands and parses the replies."""

import asyncio
from collections import deque

import hiredis


class Pipelined(asyncio.Protocol):
    def __init__(self) -> None:
        self._reader, self._replies, self._unsent = hiredis.Reader(), [], []
        self._waiting: deque[tuple[int, asyncio.Future]] = deque()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport, self._loop = transport, asyncio.get_running_loop()

    def call(self, commands: list[tuple]) -> asyncio.Future:
        """Their replies, after one round trip. The calls of one turn of the loop share a write."""
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent += map(hiredis.pack_command, commands)
        self._waiting.append((len(commands), future := self._loop.create_future()))
        return future

    def _flush(self) -> None:
        self._transport.write(b"".join(self._unsent))
        self._unsent = []

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        while (reply := self._reader.gets()) is not False:
            if isinstance(reply, hiredis.ReplyError):
                raise reply  # which closes the connection
            self._replies.append(reply)
            if len(self._replies) == self._waiting[0][0]:
                self._waiting.popleft()[1].set_result(self._replies)
                self._replies = []

    def connection_lost(self, error: Exception | None) -> None:
        for _, future in self._waiting:
            future.set_exception(error or ConnectionError("Redis closed the connection"))
