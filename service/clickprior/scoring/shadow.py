"""Scoring a request with a second version too: after its answer has gone, and one at a time."""

import asyncio
import time
from contextlib import suppress

from clickprior.arrays import Floats
from clickprior.errors import ClickpriorError
from clickprior.models.model import Model
from clickprior.scoring.pipeline import Pipeline
from clickprior.scoring.request import ScoringRequest
from clickprior.store import totals
from clickprior.store.base import Store


class Shadow:
    def __init__(self, pipeline: Pipeline, store: Store) -> None:
        self._pipeline, self._store = pipeline, store
        self._task: asyncio.Task[None] | None = None

    def offer(self, model: Model, request: ScoringRequest, served: Floats) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._score(model, request, served))

    async def _score(self, model: Model, request: ScoringRequest, served: Floats) -> None:
        with suppress(ClickpriorError):
            scored = await self._pipeline.score(model, [request], in_thread=True)
            await totals.add_shadowing(self._store, model.version, served, scored.scores, time.time())

    async def close(self) -> None:
        if self._task:
            await asyncio.wait([self._task])
