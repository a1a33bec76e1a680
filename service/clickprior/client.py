"""A client for the service. It keeps its connections open, and may be shared between threads."""

import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Self
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from clickprior.answers import Answer, PositionTerms
from clickprior.errors import InputError, NotFound, Unavailable
from clickprior.schemas import (
    AdResponse,
    Attributes,
    Click,
    DeletedResponse,
    EventsResponse,
    ExplainResponse,
    Impression,
    ModelResponse,
    StoredResponse,
    as_json,
    scoring_body,
)

_TRY_AGAIN = (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS)


class Client:
    """Raises `InputError` when the request is at fault, and `Unavailable` when it may be made again."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        key: str | None = None,
        timeout_seconds: float = 5.0,
        retry_seconds: float = 30.0,
    ) -> None:
        """Writes are repeated for up to `retry_seconds`. Scoring is not: a late score is worth nothing."""
        if not url.startswith(("http://", "https://")):
            raise InputError(f"{url!r} must start with http:// or https://.")
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        limits = httpx.Limits(max_keepalive_connections=100, keepalive_expiry=50)
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout_seconds, limits=limits)
        self._retry_seconds = retry_seconds
        self._terms = PositionTerms(self.model)

    def score(
        self,
        user: Attributes,
        ads: Sequence[str | int | Attributes],
        context: Attributes | None = None,
        timestamp: float | datetime | None = None,
        position: int | None = None,
        explore: bool = False,
    ) -> Answer:
        body = scoring_body(user, ads, context, timestamp, position, explore)
        return self._call("POST", "/score", body, Answer).to(body, self._terms)

    def explain(
        self,
        user: Attributes,
        ads: Sequence[str | int | Attributes],
        context: Attributes | None = None,
        timestamp: float | datetime | None = None,
        position: int | None = None,
    ) -> ExplainResponse:
        return self._call("POST", "/explain", scoring_body(user, ads, context, timestamp, position), ExplainResponse)

    def send(self, events: Sequence[Impression | Click]) -> EventsResponse:
        """Events without a time are given one now, so that a repeat is the same event."""
        now = time.time()
        body = {"events": [{"timestamp": now, **event} for event in events]}
        return self._call("POST", "/events", as_json(body), EventsResponse, self._retry_seconds)

    def put_ads(self, ads: Sequence[Attributes]) -> StoredResponse:
        return self._call("PUT", "/ads", as_json({"ads": ads}), StoredResponse, self._retry_seconds)

    def put_users(self, users: Sequence[Attributes]) -> StoredResponse:
        return self._call("PUT", "/users", as_json({"users": users}), StoredResponse, self._retry_seconds)

    def get_ad(self, ad_id: str | float) -> dict[str, Any] | None:
        """None if the catalogue has no such ad."""
        try:
            return self._call("GET", _ad_path(ad_id), None, AdResponse).root
        except NotFound:
            return None

    def delete_ad(self, ad_id: str | float) -> DeletedResponse:
        return self._call("DELETE", _ad_path(ad_id), None, DeletedResponse, self._retry_seconds)

    def model(self) -> ModelResponse:
        return self._call("GET", "/model", None, ModelResponse)

    def _call[Reply: BaseModel](
        self, method: str, path: str, content: bytes | None, reply: type[Reply], retry_seconds: float = 0.0
    ) -> Reply:
        give_up_at = time.monotonic() + retry_seconds
        pause_seconds = 0.05
        while True:
            try:
                response = self._http.request(method, path, content=content)
            except httpx.TransportError as error:
                problem = f"{type(error).__name__}: {error}"
            else:
                if response.is_success:
                    return reply.model_validate_json(response.content)
                problem = f"{response.status_code} {response.text}"
                if response.status_code == 404:
                    raise NotFound(f"{method} {path}: {problem}")
                if response.status_code < 500 and response.status_code not in _TRY_AGAIN:
                    raise InputError(f"{method} {path}: {problem}")
            if time.monotonic() + pause_seconds > give_up_at:
                raise Unavailable(f"{method} {path}: {problem}")
            time.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, 2.0)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _ad_path(ad_id: str | float) -> str:
    """Dots are escaped too, or the id ".." would name the folder above."""
    return "/ads/" + quote(str(ad_id), safe="").replace(".", "%2E")
