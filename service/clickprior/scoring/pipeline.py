"""The path of a scoring request: parse, look up, make features, score."""

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from clickprior.arrays import Array, Floats
from clickprior.counts import batch as batch_counts
from clickprior.counts.counting import Readings
from clickprior.errors import ClickpriorError
from clickprior.features.inputs import PairCounts
from clickprior.models.model import Model
from clickprior.schemas import scoring_body
from clickprior.scoring.ad_cache import AdCache
from clickprior.scoring.ad_values import Unreadable
from clickprior.scoring.batch import Batch, refusal
from clickprior.scoring.exploring import Beliefs, Evidence
from clickprior.scoring.lookup import Found, Lookup
from clickprior.scoring.request import ScoringRequest

WARM_SECONDS, WARM_ADS, WARM_BATCH_ADS = 0.5, 10_000, 64
"""At most this long is spent encoding the most used ads for a new version, this many of them, so many at a time."""


class Details(NamedTuple):
    cells: Array  # [keys, ads]
    entries: list[bytes | None]  # each ad's, in the catalogue


class ScoredBatch(NamedTuple):
    batch: Batch
    readings: Readings  # of the viewers
    pair_counts: PairCounts
    details: Details | None  # if it was scored in full
    scores: Floats
    beliefs: Beliefs | None  # if it was scored in full, or a request explores
    degraded: bool
    stage_seconds: dict[str, float]


class Pipeline:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._ad_caches: dict[Model, AdCache] = {}

    async def score(
        self, model: Model, requests: Sequence[ScoringRequest], *, in_full: bool = False, in_thread: bool = False
    ) -> ScoredBatch:
        """Each request has at least one ad. The batch's rows of its ad cache are good until the next `await`.

        `in_full` keeps all that an explanation needs. No cached ad has its attributes, so it uses none.
        """
        started = time.perf_counter()
        ads = AdCache(model, 1 + sum(len(each.ads) for each in requests)) if in_full else self._ad_cache(model)
        parsed = Batch.of(requests, ads)
        try:
            return await self._score(await self._lookup.find(parsed), started, in_full, in_thread)
        except Unreadable as error:
            raise refusal(requests, parsed.owners, error.place, model.features.spec.fields) from None
        finally:
            ads.slots.release(parsed.ad_rows)

    async def _score(self, found: Found, started: float, in_full: bool, in_thread: bool) -> ScoredBatch:
        batch, model = found.batch, found.batch.ads.model
        places = batch_counts.locate(found.cells)
        readings = batch_counts.read(found.cells, places)
        pair_counts = batch.ads.count_encoder.encode(found.cells, places, readings)
        pair = model.features.pair(batch.pairs) if batch.pairs else None
        details = Details(batch_counts.copies(found.cells, places), _entries(found)) if in_full else None
        explores = in_full or any(request.explore for request in batch.requests)
        evidence = Evidence.of(batch, found.cells, places) if explores else None
        prepared = time.perf_counter()

        def network() -> Floats:
            viewer_outputs = model.viewer_tower(batch.viewers, readings, batch.times)
            return model.combine(
                viewer_outputs, batch.owners, batch.ads.outputs, batch.ad_rows, pair_counts, pair, batch.positions
            )

        scores = await asyncio.to_thread(network) if in_thread else network()
        beliefs = Beliefs.of(batch, scores, evidence) if evidence else None
        stage_seconds = {
            "store": found.waited_seconds,
            "features": prepared - started - found.waited_seconds,
            "network": time.perf_counter() - prepared,
        }
        return ScoredBatch(batch, readings, pair_counts, details, scores, beliefs, found.degraded, stage_seconds)

    def _ad_cache(self, model: Model) -> AdCache:
        if model not in self._ad_caches:
            self._ad_caches[model] = AdCache(model)
        return self._ad_caches[model]

    async def warm(self, model: Model, like: Model) -> None:
        """Encode for a new version the ads that another uses most, in turns with requests."""
        ids, until = self._ad_cache(like).ids_in_use(WARM_ADS), time.monotonic() + WARM_SECONDS
        for start in range(0, len(ids), WARM_BATCH_ADS):
            await asyncio.sleep(0.001)
            request = ScoringRequest.parse(scoring_body({}, ids[start : start + WARM_BATCH_ADS], None, None, None))
            with suppress(ClickpriorError):
                await self.score(model, [request])
            if time.monotonic() > until:
                break

    def keep_only(self, models: Collection[Model]) -> None:
        self._ad_caches = {model: ads for model, ads in self._ad_caches.items() if model in models}


def _entries(found: Found) -> list[bytes | None]:
    rows = found.batch.ad_rows
    by_row = dict(zip(rows[found.read_places].tolist(), found.entries, strict=True))
    return [by_row[row] for row in rows.tolist()]
