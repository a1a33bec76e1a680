"""What a request lacks that its model counts on: fields that training always had, and ads' attributes."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from clickprior.arrays import Array
from clickprior.attributes.fields import Column, Side, SideValues
from clickprior.models.manifest import Manifest
from clickprior.models.model import Model
from clickprior.scoring.ad_values import read_ids
from clickprior.scoring.batch import Batch


class Gaps(NamedTuple):
    unknown_ads: list[str]
    missing: list[str]


NO_GAPS = Gaps([], [])


class Expected:
    """The context and pair fields that none of a model's training rows lacked."""

    def __init__(self, manifest: Manifest) -> None:
        def always(columns: Sequence[Column]) -> tuple[Column, ...]:
            sent = [column for column in columns if column.source in ("context", "pair")]
            return tuple(column for column in sent if manifest.missing_shares.get(str(column)) == 0)

        viewer, pair = manifest.features.fields.viewer_side, manifest.features.fields.pair_side
        self._side = Side(
            always(viewer.tokens + pair.tokens),
            always(viewer.numbers + pair.numbers),
            always(viewer.lists + pair.lists),
            always(viewer.vectors + pair.vectors),
        )
        self._of_viewer = np.array([column in self._side.columns for column in viewer.columns], bool)
        self._of_pair = np.array([column in self._side.columns for column in pair.columns], bool)

    def missing_in_batch(self, batch: Batch) -> dict[int, list[str]]:
        """By the number of the request, for those that lack any."""
        features, found = batch.ads.model.features, dict[int, list[str]]()
        if not self._side.columns:
            return found
        _note(found, features.viewer_side, batch.viewers, self._of_viewer, np.arange(len(batch.requests)))
        if batch.pairs:
            _note(found, features.pair_side, batch.pairs, self._of_pair, batch.owners)
        return found

    def missing_in_events(self, events: Sequence[Any]) -> list[str]:
        impressions = [event for event in events if event["type"] == "impression"]
        if not (impressions and self._side.columns):
            return []
        lacking = self._side.missing_in(self._side.read(impressions, stored=True))
        return sorted(str(self._side.columns[column]) for column in np.flatnonzero(lacking.any(axis=0)))


def _note(found: dict[int, list[str]], side: Side, values: SideValues, expected: Array, owners: Array) -> None:
    rows, columns = (side.missing_in(values) & expected).nonzero()
    if len(rows):
        for owner, column in set(zip(owners[rows].tolist(), columns.tolist(), strict=True)):
            found.setdefault(owner, []).append(str(side.columns[column]))


_expected: WeakKeyDictionary[Model, Expected] = WeakKeyDictionary()


def expected_by(model: Model) -> Expected:
    if model not in _expected:
        _expected[model] = Expected(model.manifest)
    return _expected[model]


def find_gaps(batch: Batch, degraded: bool) -> dict[int, Gaps]:
    """By the number of the request, for those that have any. Without the store, no ad is known to be unknown."""
    missing = expected_by(batch.ads.model).missing_in_batch(batch)
    unknown: dict[int, dict[str, None]] = {}
    if not degraded and len(places := batch.ads.unknown.take(batch.ad_rows).nonzero()[0]):
        for owner, ad_id in zip(batch.owners[places].tolist(), read_ids(batch.sent, places), strict=True):
            unknown.setdefault(owner, {})[ad_id] = None
    return {
        number: Gaps(list(unknown.get(number, ())), sorted(missing.get(number, ())))
        for number in missing.keys() | unknown.keys()
    }
