"""Some requests that are scored together, by one model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from clickprior.arrays import Array
from clickprior.attributes.fields import Record, SideValues, Source
from clickprior.attributes.values import as_user_id
from clickprior.errors import FieldError
from clickprior.features.inputs import Features
from clickprior.models.positions import AVERAGE_SLOT
from clickprior.scoring.ad_cache import AdCache
from clickprior.scoring.request import Candidates, ScoringRequest
from clickprior.store import catalogue


class Batch(NamedTuple):
    """The requests' ads are end to end."""

    requests: Sequence[ScoringRequest]
    viewer_records: Sequence[Mapping[Source, Record]]  # what `viewers` was read from
    viewers: SideValues
    times: Array  # [requests]
    positions: Array | None  # [requests], if any has one
    ads: AdCache
    ad_rows: Array
    pairs: SideValues | None  # if the model has pair fields
    owners: Array  # each ad's request

    @classmethod
    def of(cls, requests: Sequence[ScoringRequest], ads: AdCache) -> Self:
        """Raises `FieldError` for a value that the model cannot read."""
        features = ads.model.features
        records: list[dict[Source, Record]] = [{"user": each.user, "context": each.context} for each in requests]
        try:
            viewers = features.viewer_side.read(records)
        except FieldError as error:
            raise FieldError(error.problem, *error.where[1:]) from None
        times = np.array([request.time for request in requests], np.float64)
        candidates, pairs = _split_pairs(requests, features)
        owners = np.arange(len(requests)).repeat([len(request.ads) for request in requests])
        return cls(requests, records, viewers, times, _positions(requests), ads, ads.rows(candidates), pairs, owners)

    def incomplete_users(self) -> list[str]:
        """The ids of the users who were sent without some attribute that the model reads."""
        wanted = self.ads.model.features.spec.fields.user.names
        users = [each.user for each in self.requests if any(each.user.get(name) in (None, "") for name in wanted)]
        return [user_id for user in users if (user_id := as_user_id(user.get("id")))]

    def with_users(self, entries: Mapping[str, bytes | None]) -> Self:
        """With the stored attributes of these users, by their ids, wherever none was sent."""
        viewers: list[dict[Source, Record]] = []
        for request in self.requests:
            stored = catalogue.parse_attributes(entries.get(as_user_id(request.user.get("id"))))
            viewers.append({"user": catalogue.merged(stored, request.user), "context": request.context})
        values = self.ads.model.features.viewer_side.read(viewers, stored=True)
        return self._replace(viewer_records=viewers, viewers=values)


def _positions(requests: Sequence[ScoringRequest]) -> Array | None:
    if all(request.position is None for request in requests):
        return None
    return np.array([AVERAGE_SLOT if request.position is None else request.position for request in requests])


def _split_pairs(requests: Sequence[ScoringRequest], features: Features) -> tuple[list[Candidates], SideValues | None]:
    """An ad is cached without its pair values, or each new bid would send it through the ad tower again."""
    names = features.spec.fields.pair.names
    if not names:
        return [request.ads for request in requests], None
    parts = [request.ads.split(names) for request in requests]
    try:
        pairs = features.pair_side.read([{"ad": values} for part in parts for values in part.pairs])
    except FieldError as error:
        place, _, name = error.where  # within its request, since a batch that fails is scored again one by one
        raise FieldError(error.problem, "ads", place, name) from None
    return [part.ads for part in parts], pairs
