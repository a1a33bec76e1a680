"""How much each input moved a score.

Start from a request of which nothing is known, and reveal its inputs one at a time. Each is credited with the change in
the logit. The mean over one order and its reverse is the Shapley value wherever inputs interact only in pairs, and the
credits always add up to the whole change.
"""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np

from clickprior.arrays import Array, take
from clickprior.attributes.fields import Side, SideValues
from clickprior.counts.counting import Readings
from clickprior.counts.keys import AD, describe
from clickprior.features.correction import TASTE
from clickprior.features.inputs import PairCounts
from clickprior.scoring.pipeline import ScoredBatch


class Input(NamedTuple):
    kind: Literal["attribute", "count"]
    name: str


HISTORY, TIME, POSITION = Input("count", "history"), Input("attribute", "time"), Input("attribute", "position")


class Attribution(NamedTuple):
    base_logit: float
    logits: dict[Input, Array]  # [ads]


class Revealer:
    """Scores a batch of one request with only some of its inputs. The others are missing, or never counted."""

    def __init__(self, scored: ScoredBatch, ads: SideValues) -> None:
        """It uses none of the worker's caches, so it can run in a thread."""
        self._scored, self._batch, self._model = scored, scored.batch, scored.batch.ads.model
        self._features = features = self._model.features
        self._ads = ads
        self._counts = [Input("count", describe(key)) for key in features.keys.names]
        self._uncounted = Readings.blank(1, len(self._counts), 1)._replace(total=scored.readings.total)
        self._uncounted_pairs = take(features.of_pairs(self._uncounted), self._batch.owners)
        attributes = [Input("attribute", str(column)) for side in features.spec.fields.sides for column in side.columns]
        self.inputs = [*attributes, TIME, POSITION, *self._counts, HISTORY]

    def logits(self, shown: Collection[Input]) -> Array:
        batch, features = self._batch, self._features
        viewers = _masked(features.viewer_side, batch.viewers, shown)
        pair = features.pair(_masked(features.pair_side, batch.pairs, shown)) if batch.pairs else None
        scores = self._model.combine(
            self._model.viewer_tower(viewers, self._readings(shown), batch.times if TIME in shown else None),
            batch.owners,
            self._model.ad_tower(_masked(features.ad_side, self._ads, shown)),
            np.arange(len(batch.owners)),
            self._pair_counts(shown),
            pair,
            batch.positions if POSITION in shown else None,
        )
        probabilities = scores.astype(np.float64).clip(1e-12, 1 - 1e-12)
        logits: Array = np.log(probabilities) - np.log1p(-probabilities)
        return logits

    def _readings(self, shown: Collection[Input]) -> Readings:
        readings = self._scored.readings
        kept = np.array([count in shown for count in self._counts])
        counts = np.where(kept[:, None], readings.counts, self._uncounted.counts)
        return (readings if HISTORY in shown else self._uncounted)._replace(counts=counts)

    def _pair_counts(self, shown: Collection[Input]) -> PairCounts:
        counted, uncounted, encoder = self._scored.pair_counts, self._uncounted_pairs, self._features.pair_counts
        kept = np.array([Input("count", describe(prior.key)) in shown for prior in encoder.priors], bool)
        dictionaries = np.where(kept.repeat(encoder.width), counted.dictionaries, uncounted.dictionaries)
        corrections = (counted if self._counts[AD] in shown else uncounted).corrections.copy()
        corrections[:, TASTE] = counted.corrections[:, TASTE] * (HISTORY in shown)
        return PairCounts(dictionaries, corrections)


def attribute(revealer: Revealer) -> Attribution:
    base = revealer.logits(())
    forwards = _steps(revealer, revealer.inputs, base)
    backwards = _steps(revealer, revealer.inputs[::-1], base)
    return Attribution(float(base[0]), {each: (forwards[each] + backwards[each]) / 2 for each in revealer.inputs})


def _steps(revealer: Revealer, order: Sequence[Input], base: Array) -> dict[Input, Array]:
    path = [base, *(revealer.logits(set(order[: index + 1])) for index in range(len(order)))]
    return dict(zip(order, np.diff(path, axis=0), strict=True))


def _masked(side: Side, values: SideValues, shown: Collection[Input]) -> SideValues:
    return side.showing(values, np.array([Input("attribute", str(column)) in shown for column in side.columns], bool))
