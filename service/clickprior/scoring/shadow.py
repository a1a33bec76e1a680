"""Scoring with a second version too: a request after its answer has gone, and an impression when it is reported."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from clickprior.arrays import Floats
from clickprior.attributes.values import token
from clickprior.errors import ClickpriorError, FieldError
from clickprior.models.model import Model
from clickprior.schemas import Event, scoring_body
from clickprior.scoring.pipeline import Pipeline
from clickprior.scoring.request import ScoringRequest
from clickprior.store import totals
from clickprior.store.base import Store

IMPRESSIONS_AT_ONCE = 64
"""Requests get a turn after this many."""


class Shadow:
    def __init__(self, pipeline: Pipeline, store: Store) -> None:
        self._pipeline, self._store = pipeline, store
        self._task: asyncio.Task[None] | None = None

    def offer(self, model: Model, request: ScoringRequest, served: Floats) -> None:
        """It is dropped if another is being scored."""
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._score(model, request, served))

    async def _score(self, model: Model, request: ScoringRequest, served: Floats) -> None:
        with suppress(ClickpriorError):
            scored = await self._pipeline.score(model, [request], in_thread=True)
            await totals.add_shadowing(self._store, model.version, served, scored.scores, time.time())

    async def rescore(
        self, live: Model, shadow: Model, share: float, impressions: Sequence[Event]
    ) -> dict[str, tuple[float, float]]:
        """Both versions' scores, by id, for a share of some impressions that have not been counted yet.

        The served score would not do for the live version's: it may have had older counts, and no slot.
        """
        salt = token(shadow.version)
        sample = [event for event in impressions if token(event["id"], salt) < share * 2**64]
        scores: dict[str, tuple[float, float]] = {}
        for start in range(0, len(sample), IMPRESSIONS_AT_ONCE):
            scores |= await self._by_both(live, shadow, sample[start : start + IMPRESSIONS_AT_ONCE])
        return scores

    async def _by_both(self, live: Model, shadow: Model, impressions: list[Event]) -> dict[str, tuple[float, float]]:
        """Without those that either version refuses, or scores without its counts."""
        try:
            requests = list(map(_as_request, impressions))
            by_live = await self._pipeline.score(live, requests, in_thread=True)
            by_shadow = await self._pipeline.score(shadow, requests, in_thread=True)
        except FieldError:
            if len(impressions) == 1:
                return {}
            half = len(impressions) // 2
            first = await self._by_both(live, shadow, impressions[:half])
            return first | await self._by_both(live, shadow, impressions[half:])
        if by_live.degraded or by_shadow.degraded:
            return {}
        pairs = zip(by_live.scores.tolist(), by_shadow.scores.tolist(), strict=True)
        return {event["id"]: pair for event, pair in zip(impressions, pairs, strict=True)}

    async def close(self) -> None:
        if self._task:
            await asyncio.wait([self._task])


def _as_request(event: Event) -> ScoringRequest:
    body = scoring_body(event["user"], [event["ad"]], event["context"], event["timestamp"], event.get("position"))
    return ScoringRequest.parse(body)
