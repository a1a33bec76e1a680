"""Requests that arrive while one batch is being scored make up the next. None waits for company."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Floats
from clickprior.errors import FieldError
from clickprior.meter import Meter
from clickprior.models.model import Model
from clickprior.scoring.gaps import NO_GAPS, Gaps, find_gaps
from clickprior.scoring.measuring import ScoringMeter
from clickprior.scoring.pipeline import Pipeline
from clickprior.scoring.request import BATCH_ADS, ScoringRequest

TURN_SECONDS = 0.002
"""Batches that overlap slow each other at every step, so each waits up to this long for the one before."""


class Answer(NamedTuple):
    scores: Floats
    degraded: bool
    ignored: list[str]  # of the ads' attributes
    gaps: Gaps
    draws: Floats | None = None

    @classmethod
    def joined(cls, parts: Sequence[Answer]) -> Answer:
        """To a request, from those to its parts."""
        if len(parts) == 1:
            return parts[0]
        scores, degraded, ignored, gaps, draws = zip(*parts, strict=True)
        unknown_ads, missing = (list(dict.fromkeys(chain(*lists))) for lists in zip(*gaps, strict=True))
        return cls(
            scores=np.concatenate(scores),
            degraded=any(degraded),
            ignored=list(dict.fromkeys(chain(*ignored))),
            gaps=Gaps([] if any(degraded) else unknown_ads, sorted(missing)),
            draws=None if draws[0] is None else np.concatenate(draws),
        )


@dataclass(slots=True)
class _Queue:
    requests: list[ScoringRequest] = field(default_factory=list)
    answers: list[asyncio.Future[Answer]] = field(default_factory=list)
    ads: int = 0


class Batcher:
    def __init__(self, pipeline: Pipeline, meter: Meter) -> None:
        self._pipeline, self._meter = pipeline, ScoringMeter(meter)
        self._random = np.random.default_rng()
        self._open: dict[Model, _Queue] = {}  # those that have not started
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, model: Model, request: ScoringRequest) -> asyncio.Future[Answer]:
        loop, queue, ads = asyncio.get_running_loop(), self._open.get(model), len(request.ads)
        if queue is None or queue.ads + ads > BATCH_ADS:
            queue = self._open[model] = _Queue()
            task = loop.create_task(self._in_turn(model, queue, list(self._tasks)))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        queue.requests.append(request)
        queue.answers.append(loop.create_future())
        queue.ads += ads
        return queue.answers[-1]

    async def _in_turn(self, model: Model, queue: _Queue, earlier: list[asyncio.Task[None]]) -> None:
        if earlier:
            await asyncio.wait(earlier, timeout=TURN_SECONDS)
        if self._open.get(model) is queue:
            del self._open[model]
        await self._run(model, queue)

    async def _run(self, model: Model, queue: _Queue) -> None:
        try:
            await self._score(model, queue)
        except Exception as error:
            if isinstance(error, FieldError) and len(queue.requests) > 1:  # only its own request may fail
                alone = [_Queue([one], [answer]) for one, answer in zip(queue.requests, queue.answers, strict=True)]
                await asyncio.gather(*(self._run(model, own) for own in alone))
            for answer in queue.answers:
                if not answer.done():
                    answer.set_exception(error)

    async def _score(self, model: Model, queue: _Queue) -> None:
        scored = await self._pipeline.score(model, queue.requests)
        self._meter.add(scored)
        batch, start = scored.batch, 0
        gaps = find_gaps(batch, scored.degraded)
        draws = scored.beliefs.draw(self._random) if scored.beliefs else None
        for number, (request, answer) in enumerate(zip(queue.requests, queue.answers, strict=True)):
            own = slice(start, start + len(request.ads))
            start = own.stop
            if not answer.done():
                ignored = batch.ignored.get(number, [])
                own_draws = draws[own] if draws is not None and request.explore else None
                own_gaps = gaps.get(number, NO_GAPS)
                answer.set_result(Answer(scored.scores[own], scored.degraded, ignored, own_gaps, own_draws))
