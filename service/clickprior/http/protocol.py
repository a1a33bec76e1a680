"""uvicorn's HTTP, with each response in one write, and with bounds on a request's head.

uvicorn writes the head and the body apart, which costs a second system call and a second packet.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEAD_SECONDS, HEAD_BYTES = 30.0, 64 << 10


class _JoinedWrites:
    """A transport that holds a write back until the next one, or until the event loop's next turn."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._held = transport, b""
        self._call_soon = asyncio.get_running_loop().call_soon
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._held:
            self._held += data
            self._flush()
        else:
            self._held = data
            self._call_soon(self._flush)

    def _flush(self) -> None:
        if self._held and not self.is_closing():
            self._transport.write(self._held)
        self._held = b""

    def close(self) -> None:
        self._flush()
        self._transport.close()


class Protocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _JoinedWrites(transport)))
        self._head_began: float | None = self.loop.time()  # None while no head is due
        self._head_bytes = 0
        self._head_watch = self.loop.call_later(HEAD_SECONDS, self._watch_head)

    def connection_lost(self, exc: Exception | None) -> None:
        self._head_watch.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._head_began is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > HEAD_BYTES:
            self.transport.close()

    def on_message_begin(self) -> None:
        self._head_began = self.loop.time()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_began, self._head_bytes = None, 0
        super().on_headers_complete()

    def _watch_head(self) -> None:
        if self._head_began is not None and self.loop.time() - self._head_began >= HEAD_SECONDS:
            self.transport.close()
        else:
            self._head_watch = self.loop.call_later(HEAD_SECONDS, self._watch_head)
