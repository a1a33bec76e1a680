"""What scored batches add to a worker's meter."""

import numpy as np

from clickprior.meter import Meter
from clickprior.scoring.batch import Batch
from clickprior.scoring.pipeline import ScoredBatch

SAMPLE_EVERY = 16
"""One batch in this many is looked at for unknown and missing values, and the distribution of scores."""


class ScoringMeter:
    def __init__(self, meter: Meter) -> None:
        self._meter, self._batches = meter, 0

    def add(self, scored: ScoredBatch) -> None:
        meter = self._meter
        for stage, seconds in scored.stage_seconds.items():
            meter.seconds[stage].append(seconds)
        meter.counts["ads_scored", scored.batch.ads.model.version] += len(scored.scores)
        meter.counts["degraded_requests",] += scored.degraded * len(scored.batch.requests)
        if self._batches % SAMPLE_EVERY == 0:
            self._sample(scored)
            if not scored.degraded:
                self._sample_missing(scored.batch)
        self._batches += 1

    def _sample(self, scored: ScoredBatch) -> None:
        batch, model, counts = scored.batch, scored.batch.ads.model, self._meter.counts
        viewer_rows = model.features.vocabulary.rows(batch.viewers.tokens)
        for source, found in (("user", viewer_rows), ("ad", batch.ads.trained[batch.ad_rows])):
            for kind, rows in ((source, found[:, 0]), ("category", found[:, 1:])):
                counts["sampled_values", kind] += rows.size
                counts["unknown_values", kind] += rows.size - int(np.count_nonzero(rows))
        self._meter.scores[model.version] += scored.scores[:: 1 + len(scored.scores) // 32].tolist()

    def _sample_missing(self, batch: Batch) -> None:
        """After the catalogue has filled in what it can."""
        features, counts = batch.ads.model.features, self._meter.counts
        sides = [
            (features.viewer_side, features.viewer_side.missing_in(batch.viewers)),
            (features.ad_side, batch.ads.missing[batch.ad_rows]),
        ]
        if batch.pairs:
            sides.append((features.pair_side, features.pair_side.missing_in(batch.pairs)))
        for side, missing in sides:
            for column, lacking in zip(side.columns, missing.sum(axis=0).tolist(), strict=True):
                counts["sampled_fields", str(column)] += len(missing)
                counts["missing_fields", str(column)] += lacking
