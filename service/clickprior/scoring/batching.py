"""Requests that arrive while one batch is being scored make up the next. None waits for company."""

import asyncio
import time
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats
from clickprior.errors import FieldError
from clickprior.meter import Meter
from clickprior.models.model import Model
from clickprior.scoring.pipeline import Gathered, Gatherer
from clickprior.scoring.request import ScoringRequest

BATCH_ADS = 1600
"""A larger batch costs less for each request, but its first request waits for its last."""
TURN_SECONDS = 0.002
"""Batches that overlap slow each other at every step, so each waits up to this long for the one before."""
SAMPLE_EVERY = 16
"""One batch in this many is looked at for unknown values and the distribution of scores."""


class Answer(NamedTuple):
    scores: Floats
    degraded: bool
    ignored: list[str]  # of the ads' attributes


Batch = list[tuple[ScoringRequest, asyncio.Future[Answer]]]


class Batcher:
    def __init__(self, gatherer: Gatherer, meter: Meter) -> None:
        self._gatherer, self._meter = gatherer, meter
        self._open: dict[Model, tuple[Batch, int]] = {}  # batches that have not started, with their ads
        self._tasks: set[asyncio.Task[None]] = set()
        self._batches = 0

    def submit(self, model: Model, request: ScoringRequest) -> asyncio.Future[Answer]:
        loop = asyncio.get_running_loop()
        batch, ads = self._open.get(model, ([], 0))
        if not batch or ads + len(request.ads) > BATCH_ADS:
            batch, ads = [], 0
            self._tasks.add(task := loop.create_task(self._in_turn(model, batch, list(self._tasks))))
            task.add_done_callback(self._tasks.discard)
        batch.append((request, answer := loop.create_future()))
        self._open[model] = batch, ads + len(request.ads)
        return answer

    async def _in_turn(self, model: Model, batch: Batch, earlier: list[asyncio.Task[None]]) -> None:
        if earlier:
            await asyncio.wait(earlier, timeout=TURN_SECONDS)
        if model in self._open and self._open[model][0] is batch:
            del self._open[model]
        await self._run(model, batch)

    async def _run(self, model: Model, batch: Batch) -> None:
        try:
            await self._score(model, batch)
        except Exception as error:
            if isinstance(error, FieldError) and len(batch) > 1:  # only its own request may fail
                await asyncio.gather(*(self._run(model, [one]) for one in batch))
            for _, answer in batch:
                if not answer.done():
                    answer.set_exception(error)

    async def _score(self, model: Model, batch: Batch) -> None:
        started, meter = time.perf_counter(), self._meter
        gathered = await self._gatherer.gather(model, [request for request, _ in batch])
        prepared = time.perf_counter()
        scores, start = gathered.scores(), 0
        meter.seconds["network"].append(time.perf_counter() - prepared)
        meter.seconds["store"].append(gathered.waited_seconds)
        meter.seconds["features"].append(prepared - started - gathered.waited_seconds)
        meter.counts["ads_scored", model.version] += len(scores)
        meter.counts["degraded_requests",] += gathered.degraded * len(batch)
        if self._batches % SAMPLE_EVERY == 0:
            self._sample(gathered, model.features.vocabulary.rows(gathered.viewers.tokens), scores)
        self._batches += 1
        for request, answer in batch:
            own = slice(start, start := start + len(request.ads))
            if not answer.done():
                answer.set_result(
                    Answer(scores[own], gathered.degraded, gathered.candidates.ignored(gathered.slots[own]))
                )

    def _sample(self, gathered: Gathered, viewer_rows: Array, scores: Floats) -> None:
        ad_rows, counts = gathered.candidates.rows[gathered.slots], self._meter.counts
        for source, found in (("user", viewer_rows), ("ad", ad_rows)):
            for kind, rows in ((source, found[:, 0]), ("category", found[:, 1:])):
                counts["sampled_values", kind] += rows.size
                counts["unknown_values", kind] += rows.size - int(np.count_nonzero(rows))
        self._meter.scores[gathered.candidates.model.version] += scores[:: 1 + len(scores) // 32].tolist()
