"""Some requests that are scored together, by one model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from msgspec import DecodeError

from clickprior.arrays import Array
from clickprior.attributes.fields import Fields, Record, SideValues, Source
from clickprior.attributes.values import as_user_id
from clickprior.errors import FieldError
from clickprior.models.positions import AVERAGE_SLOT
from clickprior.scoring.ad_cache import AdCache
from clickprior.scoring.ad_json import AdColumns
from clickprior.scoring.ad_values import Unreadable
from clickprior.scoring.request import ScoringRequest
from clickprior.store import catalogue


class Batch(NamedTuple):
    """The requests' ads are end to end."""

    requests: Sequence[ScoringRequest]
    viewer_records: Sequence[Mapping[Source, Record]]  # what `viewers` was read from
    viewers: SideValues
    times: Array  # [requests]
    positions: Array | None  # [requests], if any has one
    ads: AdCache
    sent: AdColumns
    ad_rows: Array  # in `ads`, which holds them until they are released
    ignored: Mapping[int, list[str]]  # of the ads' attributes, by the number of the request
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
        owners = np.arange(len(requests)).repeat([len(request.ads) for request in requests])
        sent, ignored = _scan(requests, owners, ads)
        try:
            pairs = ads.pair_reader.read(sent, np.arange(len(owners))) if features.pair_side.columns else None
        except Unreadable as error:
            raise refusal(requests, owners, error.place, features.spec.fields) from None
        rows = ads.slots.claim(sent.keys)
        return cls(requests, records, viewers, times, _positions(requests), ads, sent, rows, ignored, pairs, owners)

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


def refusal(requests: Sequence[ScoringRequest], owners: Array, place: int, fields: Fields) -> FieldError:
    """Says what is wrong with the ad at this place of a batch."""
    owner = owners[place]
    place -= int(np.searchsorted(owners, owner))
    ad, where = requests[owner].ad(place), ("ads", requests[owner].first + place)
    for name, problem in (fields.ad.problems(ad) | fields.pair.problems(ad)).items():
        return FieldError(problem, *where, name)
    return FieldError("must be standard JSON", *where)


def _scan(requests: Sequence[ScoringRequest], owners: Array, ads: AdCache) -> tuple[AdColumns, dict[int, list[str]]]:
    try:
        sent, unread = ads.scanner.scan(b",".join([b",".join(request.ads) for request in requests]), owners)
    except DecodeError, ValueError, RecursionError:
        raise FieldError("must be standard JSON", "ads") from None
    for place in sent.doubtful.nonzero()[0].tolist():
        requests[owners[place]].ad(place - int(np.searchsorted(owners, owners[place])))
    return sent, {owner: [f"ad.{name}" for name in names] for owner, names in unread.items()}
