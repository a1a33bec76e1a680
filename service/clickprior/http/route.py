"""The route class of the API: admission, one-pass validation, and errors as status codes."""

import inspect
import itertools
import logging
import re
import secrets
import time
from collections import defaultdict
from typing import Any

import orjson
from fastapi import HTTPException
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.types import Receive, Scope, Send

from clickprior.errors import ClickpriorError, FieldError
from clickprior.http.access import Access
from clickprior.http.admission import Admission
from clickprior.http.logs import request_id
from clickprior.meter import Meter
from clickprior.schemas import MAX_BODY_BYTES, problems
from clickprior.settings import Settings

logger = logging.getLogger("clickprior")
_USABLE_ID = re.compile(rb"[\w.:-]{1,128}")
_JSON = (b"content-type", b"application/json")


class Door:
    """What the routes of one worker share."""

    def __init__(self, settings: Settings, meter: Meter) -> None:
        self.access, self.meter = Access(settings), meter
        self.admissions = defaultdict[str, Admission](lambda: Admission(settings.max_in_flight))  # by route
        self.ids = (b"%b-%x" % pair for pair in zip(itertools.repeat(secrets.token_hex(6).encode()), itertools.count()))


class JsonRoute(APIRoute):
    """For an endpoint that takes one pydantic body, or nothing, and returns a model or plain data.

    FastAPI derives the OpenAPI schema from the endpoint as usual. The body goes from bytes to the model in
    one pass of pydantic, which FastAPI's general dependency solver would spend several on.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        body = inspect.signature(self.endpoint).parameters.get("body")
        self._validate = body and body.annotation.__origin__.parse
        self._writes = self.path in ("/events", "/ads")
        self.app = self._handle

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        door: Door = scope["app"].door
        started, given = time.perf_counter(), dict(scope["headers"])
        own_id = given.get(b"x-request-id")
        own_id = own_id if own_id and _USABLE_ID.fullmatch(own_id) else next(door.ids)
        request_id.set(own_id.decode())
        status, headers = 200, [_JSON, (b"x-request-id", own_id)]
        try:
            door.access.check(given, self._writes)
            raw = await _read(receive, given) if self._validate else b""
            if not (admission := door.admissions[self.path]).admits(time.perf_counter()):
                door.meter.counts["shed_requests", self.path] += 1
                status, content = 503, b'{"detail":"The service is at capacity."}'
            else:
                admission.in_flight += 1
                try:
                    result = await (self.endpoint(self._validate(raw)) if self._validate else self.endpoint())
                finally:
                    admission.in_flight -= 1
                if isinstance(result, BaseModel):
                    content = result.model_dump_json().encode()
                else:
                    content = orjson.dumps(result, option=orjson.OPT_SERIALIZE_NUMPY)
                door.meter.seconds[self.path].append(time.perf_counter() - started)
        except (HTTPException, ValidationError, ClickpriorError) as error:
            status, detail, extra = _refusal(error)
            content = orjson.dumps({"detail": detail})
            headers += [(name.lower().encode(), value.encode()) for name, value in extra.items()]
            # The detail of a 422 names the caller's attributes, so it goes to the caller only.
            logger.warning("%s %s: %s", status, self.path, "invalid request" if status == 422 else detail)
        if status == 503:
            headers.append((b"retry-after", b"1"))
        door.meter.counts["requests", self.path, status] += 1
        headers.append((b"content-length", b"%d" % len(content)))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": content})


async def _read(receive: Receive, headers: dict[bytes, bytes]) -> bytes:
    chunks, size = [], 0
    while max(size, int(headers.get(b"content-length", 0))) <= MAX_BODY_BYTES:
        message = await receive()
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if not message.get("more_body") and size <= MAX_BODY_BYTES:
            return b"".join(chunks)
    raise HTTPException(413, f"A body may have at most {MAX_BODY_BYTES:,} bytes. Send smaller batches.")


def _refusal(error: Exception) -> tuple[int, Any, dict[str, str]]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail, dict(error.headers or {})
    if isinstance(error, FieldError):
        return 422, [{"loc": ["body", *error.where], "msg": error.problem, "type": "value"}], {}
    if isinstance(error, ValidationError):
        return 422, problems(error), {}
    return 503, str(error), {}
