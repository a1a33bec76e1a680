"""The service without HTTP, for notebooks and batch jobs."""

import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from anyio.from_thread import start_blocking_portal

from clickprior.answers import Answer, PositionTerms
from clickprior.bodies import Listing
from clickprior.errors import ModelError, NotFound
from clickprior.schemas import (
    AdsRequest,
    Attributes,
    Click,
    DeletedResponse,
    EventsRequest,
    EventsResponse,
    ExplainResponse,
    Impression,
    ModelResponse,
    StoredResponse,
    UsersRequest,
    as_json,
    scoring_body,
)
from clickprior.scoring.request import ScoringRequest
from clickprior.service import Service
from clickprior.settings import COMMON, Settings

_SETTINGS = (*COMMON, "event_log", "dedupe_hours", "deadline_ms")
_DEFAULTS = {"deadline_ms": 5000}  # a batch job would rather wait than get degraded scores


class Scorer:
    """Has the methods of `Client`, and gives the same answers. It runs its own event loop, in a thread.

    Arguments go by way of JSON, so that every value means what it would to the service.
    """

    def __init__(
        self,
        model_store: str | Path | None = None,
        data_dir: str | Path | None = None,
        redis_url: str | None = None,
        namespace: str | None = None,
    ) -> None:
        """What is not given comes from the CLICKPRIOR_* variables, as it does for the commands."""
        arguments = {"model_store": model_store, "data_dir": data_dir, "redis_url": redis_url, "namespace": namespace}
        given = {name: str(value) for name, value in arguments.items() if value}
        settings = Settings.read(_SETTINGS, given, _DEFAULTS)
        self._service = Service(settings)
        self._terms = PositionTerms(self.model)
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(self._portal.wrap_async_context_manager(self._service.running()))
            if self._service.rollout.active.live is None:
                reasons = " ".join(self._service.rollout.refused.values())
                raise ModelError(
                    reasons
                    or f"{settings.model_store} has no live version. Check the path, or run `clickprior train CONFIG`."
                )
            self.close = stack.pop_all().close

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
        scored = self._portal.call(self._service.score, ScoringRequest.parse(body))
        return Answer(**scored.as_fields(secrets.token_hex(8))).to(body, self._terms)

    def explain(
        self,
        user: Attributes,
        ads: Sequence[str | int | Attributes],
        context: Attributes | None = None,
        timestamp: float | datetime | None = None,
        position: int | None = None,
    ) -> ExplainResponse:
        request = ScoringRequest.parse(scoring_body(user, ads, context, timestamp, position))
        return self._portal.call(self._service.explain, request, secrets.token_hex(8))

    def send(self, events: Sequence[Impression | Click]) -> EventsResponse:
        return self._portal.call(self._service.events, Listing.parse(EventsRequest, as_json({"events": events})))

    def put_ads(self, ads: Sequence[Attributes]) -> StoredResponse:
        return self._portal.call(self._service.put_ads, Listing.parse(AdsRequest, as_json({"ads": ads})))

    def put_users(self, users: Sequence[Attributes]) -> StoredResponse:
        return self._portal.call(self._service.put_users, Listing.parse(UsersRequest, as_json({"users": users})))

    def get_ad(self, ad_id: str | float) -> dict[str, Any] | None:
        """None if the catalogue has no such ad."""
        try:
            return dict(self._portal.call(self._service.get_ad, str(ad_id)))
        except NotFound:
            return None

    def delete_ad(self, ad_id: str | float) -> DeletedResponse:
        return self._portal.call(self._service.delete_ad, str(ad_id))

    def model(self) -> ModelResponse:
        return self._portal.call(self._service.describe)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
