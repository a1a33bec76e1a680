"""The path of a scoring request: parse, look up, make features, score."""

import asyncio
import time
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats
from clickprior.counts import batch as batch_counts
from clickprior.counts.counting import Readings
from clickprior.features.inputs import PairCounts
from clickprior.models.model import Model
from clickprior.scoring.ad_cache import AdCache
from clickprior.scoring.batch import Batch
from clickprior.scoring.catalogue_cache import CatalogueCache
from clickprior.scoring.exploring import Beliefs, Evidence
from clickprior.scoring.lookup import Lookup
from clickprior.scoring.request import ScoringRequest

WARM_SECONDS, WARM_ADS = 1.0, 32
"""At most this long is spent encoding the ads in use for a new version, this many at a time."""


class ScoredBatch(NamedTuple):
    batch: Batch
    readings: Readings  # of the viewers
    pair_counts: PairCounts
    cells: Array | None  # [keys, ads], if they were asked for
    scores: Floats
    beliefs: Beliefs | None  # if cells were asked for, or a request explores
    degraded: bool
    stage_seconds: dict[str, float]


class Pipeline:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._catalogue = CatalogueCache()
        self._ad_caches: dict[Model, AdCache] = {}

    async def score(
        self, model: Model, requests: Sequence[ScoringRequest], *, with_cells: bool = False, in_thread: bool = False
    ) -> ScoredBatch:
        """Each request has at least one ad. A `FieldError` comes before any waiting."""
        started = time.perf_counter()
        parsed = Batch.of(requests, self._ad_cache(model))

        found = await self._lookup.find(parsed)
        batch = found.batch

        places = batch_counts.locate(found.cells)
        readings = batch_counts.read(
            found.cells,
            places,
        )
        pair_counts = batch.ads.count_encoder.encode(found.cells, places, readings)
        pair = model.features.pair(batch.pairs) if batch.pairs else None
        cells = batch_counts.copies(found.cells, places) if with_cells else None
        explores = with_cells or any(request.explore for request in requests)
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
        return ScoredBatch(batch, readings, pair_counts, cells, scores, beliefs, found.degraded, stage_seconds)

    def _ad_cache(self, model: Model) -> AdCache:
        if self._catalogue.full:
            self._catalogue = CatalogueCache()
        ads = self._ad_caches.get(model)
        if ads is None or ads.full or ads.catalogue is not self._catalogue:
            ads = self._ad_caches[model] = AdCache(model, self._catalogue)
        return ads

    async def warm(self, model: Model, like: Model) -> None:
        """Encode for a new version the ads that another has, in turns with requests."""
        if like not in self._ad_caches:
            return
        ads = self._ad_caches[model] = self._ad_caches[like].successor(model)
        until = time.monotonic() + WARM_SECONDS
        for start in range(1, len(ads), WARM_ADS):
            ads.encode(np.arange(start, min(start + WARM_ADS, len(ads))))
            await asyncio.sleep(0.001)
            if time.monotonic() > until:
                break

    def keep_only(self, models: Collection[Model]) -> None:
        self._ad_caches = {model: ads for model, ads in self._ad_caches.items() if model in models}

    def expire_ads(self, ad_ids: Iterable[str]) -> None:
        """This worker has changed their entries, and sees its own writes at once."""
        self._catalogue.expire(ad_ids)
