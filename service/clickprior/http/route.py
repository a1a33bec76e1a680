"""The route classes: access, admission, one-pass validation, and errors as status codes."""

import itertools
import logging
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import orjson
from fastapi import HTTPException
from fastapi.routing import APIRoute
from msgspec import Struct
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from clickprior.errors import ClickpriorError, FieldError, NotFound
from clickprior.http.access import Access, Keys
from clickprior.http.admission import Admission
from clickprior.http.logs import request_id
from clickprior.http.uploads import Uploads
from clickprior.meter import Meter
from clickprior.settings import Settings

logger = logging.getLogger("clickprior")
Handler = Callable[..., Awaitable[Any]]
Parser = Callable[[bytes], object]
Headers = dict[bytes, bytes]
_USABLE_ID = re.compile(rb"[\w.:-]{1,128}")
_JSON = (b"content-type", b"application/json")


class Reply(Struct, frozen=True, gc=False):
    status: int
    content: bytes
    headers: Sequence[tuple[bytes, bytes]] = ()


_AT_CAPACITY = Reply(503, b'{"detail":"The service is at capacity."}')
_FAILED = Reply(500, b'{"detail":"The service failed. Its log has the cause, under this request\'s id."}')


class RouteContext:
    """What the routes of one worker share."""

    def __init__(self, settings: Settings, meter: Meter) -> None:
        self.keys = Keys(settings)
        self.meter = meter
        self.uploads = Uploads()
        self.max_in_flight = settings.max_in_flight
        self._id_prefix = secrets.token_hex(6).encode()
        self._id_numbers = itertools.count()

    def choose_request_id(self, headers: Headers) -> bytes:
        """The caller's, if it is fit for a log."""
        given = headers.get(b"x-request-id")
        if given and _USABLE_ID.fullmatch(given):
            return given
        return b"%b-%x" % (self._id_prefix, next(self._id_numbers))


class PlainRoute(APIRoute):
    """FastAPI's own handling, behind a check of the caller's key."""

    def __init__(self, path: str, handler: Handler, context: RouteContext, access: Access, **options: Any) -> None:
        super().__init__(path, handler, **options)
        self.access = access
        self._context = context
        self._unchecked = self.app
        self.app = self._handle

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._context.keys.check(dict(scope["headers"]), self.access)
        try:
            await self._unchecked(scope, receive, send)
        except Exception:
            self._context.meter.counts["requests", self.path_format, 500] += 1
            raise


class JsonRoute(APIRoute):
    """For a handler that takes a parsed body, path parameters, both or neither, and returns a model or plain data.

    FastAPI derives the OpenAPI schema from the handler as usual. The body goes from bytes to a typed request in
    one pass of `parse`, which FastAPI's general dependency solver would spend several on.

    Metrics and logs name the route by its template, such as `/ads/{id}`, and never by the path that was asked for.
    """

    def __init__(
        self, path: str, handler: Handler, context: RouteContext, access: Access, parse: Parser | None, **options: Any
    ) -> None:
        super().__init__(path, handler, **options)
        if (parse is None) != (self.body_field is None):
            raise TypeError(f"{path} must declare a parser if, and only if, its handler takes a body.")
        self.access = access
        self._context = context
        self._parse = parse
        self._admission = Admission(context.max_in_flight)
        self.app = self._handle

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        headers = dict(scope["headers"])
        own_id = self._context.choose_request_id(headers)
        request_id.set(own_id.decode())
        uploads, body = self._context.uploads, b""
        try:
            self._context.keys.check(headers, self.access)
            if self._parse:
                body = await uploads.read(receive, int(headers.get(b"content-length", 0)))
            if self._admission.admits(time.perf_counter()):
                reply = await self._answer(body, scope.get("path_params", {}))
                self._context.meter.seconds[self.path_format].append(time.perf_counter() - started)
            else:
                reply = self._shed()
        except (HTTPException, ClickpriorError) as error:
            reply = self._refuse(error)
        except Exception:
            logger.exception("500 %s", self.path_format)
            reply = _FAILED
        finally:
            uploads.release(body)
        self._context.meter.counts["requests", self.path_format, reply.status] += 1
        await send({"type": "http.response.start", "status": reply.status, "headers": _headers_of(reply, own_id)})
        await send({"type": "http.response.body", "body": reply.content})

    async def _answer(self, body: bytes, path_parameters: dict[str, Any]) -> Reply:
        self._admission.in_flight += 1
        try:
            if self._parse:
                result = await self.endpoint(self._parse(body), **path_parameters)
            else:
                result = await self.endpoint(**path_parameters)
        finally:
            self._admission.in_flight -= 1
        return Reply(200, _encode(result))

    def _shed(self) -> Reply:
        self._context.meter.counts["shed_requests", self.path_format] += 1
        return _AT_CAPACITY

    def _refuse(self, error: Exception) -> Reply:
        refusal = _as_http_error(error)
        # The detail of a 422 names the caller's attributes, so it goes to the caller only.
        reason = "invalid request" if refusal.status_code == 422 else refusal.detail
        logger.warning("%s %s: %s", refusal.status_code, self.path_format, reason)
        headers = [(name.lower().encode(), value.encode()) for name, value in (refusal.headers or {}).items()]
        return Reply(refusal.status_code, _encode({"detail": refusal.detail}), headers)


def _encode(result: object) -> bytes:
    if isinstance(result, BaseModel):
        return result.model_dump_json().encode()
    # Only orjson writes a float32 array with float32's digits: 0.031, where the others give 0.03099999949336052.
    return orjson.dumps(result, option=orjson.OPT_SERIALIZE_NUMPY)


def _headers_of(reply: Reply, own_id: bytes) -> list[tuple[bytes, bytes]]:
    headers = [_JSON, (b"x-request-id", own_id), (b"content-length", b"%d" % len(reply.content)), *reply.headers]
    if reply.status == 503:
        headers.append((b"retry-after", b"1"))
    return headers


def _as_http_error(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, FieldError):
        return HTTPException(422, [{"loc": ["body", *error.where], "msg": error.problem, "type": "value"}])
    if isinstance(error, NotFound):
        return HTTPException(404, str(error))
    return HTTPException(503, str(error))
