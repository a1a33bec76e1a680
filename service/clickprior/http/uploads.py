"""Reading bodies, within bounds on each one's size and time, and on the bytes of all of them together."""

import asyncio

from fastapi import HTTPException
from starlette.types import Receive

from clickprior.schemas import MAX_BODY_BYTES

MOST_HELD_BYTES = 4 * MAX_BODY_BYTES
FREE_BYTES = 64 << 10
"""Of each body, so that uploads that have stalled never keep an ordinary request out."""
SILENCE_SECONDS, MOST_SECONDS = 10.0, 60.0


class Uploads:
    """Those of one worker. A body is held from its first byte until its request has been answered."""

    def __init__(self) -> None:
        self._held_bytes = 0

    async def read(self, receive: Receive, declared_bytes: int) -> bytes:
        """The caller has to `release` what this returns."""
        if declared_bytes > MAX_BODY_BYTES:
            raise _too_large()
        chunks, size, is_whole = [], 0, False
        clock = asyncio.get_running_loop().time
        give_up_at = clock() + MOST_SECONDS
        try:
            while not is_whole:
                async with asyncio.timeout_at(min(clock() + SILENCE_SECONDS, give_up_at)):
                    message = await receive()
                chunks.append(chunk := message.get("body", b""))
                self._held_bytes += _charged(size + len(chunk)) - _charged(size)
                size += len(chunk)
                self._check(size, message["type"])
                is_whole = not message.get("more_body")
        except TimeoutError:
            raise HTTPException(408, "The body took too long to arrive.", {"Connection": "close"}) from None
        finally:
            if not is_whole:
                self._held_bytes -= _charged(size)
                chunks.clear()
        return b"".join(chunks)

    def _check(self, size: int, message_type: str) -> None:
        if message_type == "http.disconnect":
            raise HTTPException(400, "The connection closed before the body had arrived.")
        if size > MAX_BODY_BYTES:
            raise _too_large()
        if size > FREE_BYTES and self._held_bytes > MOST_HELD_BYTES:
            raise HTTPException(503, "The service holds too many large bodies.")

    def release(self, body: bytes) -> None:
        self._held_bytes -= _charged(len(body))


def _charged(size: int) -> int:
    return max(size - FREE_BYTES, 0)


def _too_large() -> HTTPException:
    return HTTPException(413, f"A body may have at most {MAX_BODY_BYTES:,} bytes. Send smaller batches.")
