"""The service without HTTP, for notebooks and batch jobs."""

import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeVar

from anyio.from_thread import start_blocking_portal
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from clickprior.errors import InputError, ModelError
from clickprior.live.service import Service
from clickprior.schemas import (
    AdsRequest,
    AdsResponse,
    Click,
    EventsRequest,
    EventsResponse,
    ExplainResponse,
    Impression,
    ScoreRequest,
    ScoreResponse,
)
from clickprior.settings import Settings

Request = TypeVar("Request", bound=BaseModel)
Attributes = Mapping[str, Any]


class Scorer:
    """Has the methods of `Client`, and gives the same answers. It runs its own event loop, in a thread."""

    def __init__(
        self,
        model_store: str | Path | None = None,
        data_dir: str | Path | None = None,
        redis_url: str | None = None,
    ) -> None:
        """What is not given comes from the CLICKPRIOR_* variables, as it does for the commands."""
        settings = Settings(
            str(model_store or os.environ.get("CLICKPRIOR_MODEL_STORE") or Settings.model_store),
            Path(data_dir or os.environ.get("CLICKPRIOR_DATA_DIR") or Settings.data_dir),
            redis_url or os.environ.get("CLICKPRIOR_REDIS_URL"),
            os.environ.get("CLICKPRIOR_EVENT_LOG"),
            deadline_ms=5000,
        )
        self._service = Service(settings)
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(self._portal.wrap_async_context_manager(self._service.running()))
            if self._service.rollout.lineup.live is None:
                reasons = " ".join(self._service.rollout.refused.values())
                raise ModelError(
                    reasons or f"{settings.model_store} has no live version. Run `clickprior train CONFIG`."
                )
            self.close = stack.pop_all().close

    def score(
        self,
        user: Attributes,
        ads: Sequence[str | int | Attributes],
        context: Attributes | None = None,
        timestamp: float | datetime | None = None,
    ) -> ScoreResponse:
        request = _parse(ScoreRequest, user=user, ads=ads, context=context or {}, timestamp=timestamp)
        return self._portal.call(self._service.score, request).response(secrets.token_hex(8))

    def explain(
        self, user: Attributes, ads: Sequence[str | int | Attributes], context: Attributes | None = None
    ) -> ExplainResponse:
        request = _parse(ScoreRequest, user=user, ads=ads, context=context or {})
        return self._portal.call(self._service.explain, request, secrets.token_hex(8))

    def send(self, events: Sequence[Impression | Click]) -> EventsResponse:
        return self._portal.call(self._service.events, _parse(EventsRequest, events=events))

    def put_ads(self, ads: Sequence[Attributes]) -> AdsResponse:
        return self._portal.call(self._service.put_ads, _parse(AdsRequest, ads=ads))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _parse(kind: type[Request], **fields: Any) -> Request:
    """By way of JSON, so that NumPy's values and a frame's NaN mean what they would to the service."""
    try:
        return kind.model_validate_json(to_json(fields, inf_nan_mode="null", fallback=lambda value: value.tolist()))
    except ValidationError as error:
        raise InputError(str(error)) from None
