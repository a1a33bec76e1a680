"""From requests to the network's inputs, in one store round trip once the ads are known."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clickprior.arrays import Array, Floats, Tokens
from clickprior.attributes.fields import SideValues
from clickprior.counts.counting import Readings
from clickprior.counts.keys import USER
from clickprior.counts.records import Records, split
from clickprior.errors import FieldError
from clickprior.models.model import Model
from clickprior.scoring.ad_cache import MAX_LISTINGS, Candidates, Catalogue
from clickprior.scoring.batch_counts import Lookup, request_cells, stale_names, viewer_names
from clickprior.scoring.request import ScoringRequest
from clickprior.scoring.shared_reads import SharedReads
from clickprior.store import names

FRESH_SECONDS = 0.9
"""How long a worker keeps an ad's counts and attributes. A user's counts are read for every request."""
MAX_RECORDS = 500_000
_UNREAD = Records()


@dataclass(slots=True)
class Gathered:
    """Everything that the network needs for some requests. Their ads are end to end."""

    viewers: SideValues
    candidates: Candidates
    slots: Array
    owners: Array
    readings: Readings  # of the viewers, and of the ads if they were asked for
    pair_counts: Floats
    degraded: bool
    waited_seconds: float

    def scores(self) -> Floats:
        model, candidates = self.candidates.model, self.candidates
        views = model.viewer_tower(self.viewers, self.readings)
        return model.combine(views, self.owners, candidates.summaries, self.slots, self.pair_counts)


class Gatherer:
    def __init__(self, reads: SharedReads) -> None:
        self.reads, self.catalogue = reads, Catalogue()
        self._shared, self._users = Records(), Records()
        self.candidates: dict[Model, Candidates] = {}

    def _candidates(self, model: Model) -> Candidates:
        if len(self.catalogue.names) > MAX_LISTINGS:
            self.catalogue = Catalogue()
        candidates = self.candidates.get(model)
        if candidates is None or candidates.full or candidates.catalogue is not self.catalogue:
            candidates = self.candidates[model] = Candidates(model, self.catalogue)
        return candidates

    def _records(self) -> Records:
        if len(self._shared) > MAX_RECORDS:
            self._shared = Records()
        return self._shared

    async def gather(self, model: Model, requests: Sequence[ScoringRequest], *, read_ads: bool = False) -> Gathered:
        """Each request has at least one ad. A `FieldError` comes before any waiting."""
        keys, candidates, shared = model.features.keys, self._candidates(model), self._records()
        try:
            viewers = model.features.viewer_side.read(
                [{"user": request.user, "context": request.context} for request in requests]
            )
        except FieldError as error:
            raise FieldError(error.problem, *error.where[1:]) from None
        slots, catalogue = candidates.slots(requests), candidates.catalogue
        owners = np.arange(len(requests)).repeat([len(request.ads) for request in requests])
        viewer_hashes, listed = keys.viewer_hashes(viewers.tokens), candidates.listing.take(slots)
        cells, encodings = request_cells(keys, viewer_hashes, candidates.parts, slots, owners), candidates.encodings

        started = time.monotonic()
        fresh_since = max(started - FRESH_SECONDS, 0.0)
        positions = listed[catalogue.read_at.take(listed) <= fresh_since]
        stale = stale_names(keys, shared, cells, fresh_since)
        records = names.records(np.concatenate([cells[USER, : len(requests)], stale]))
        values = await self.reads.read([*records, *map(catalogue.names.__getitem__, positions.tolist())])
        waited, degraded = time.monotonic() - started, values is None
        if values and len(stale):
            shared.load(stale, values[len(requests) : len(records)], started)
        if values and len(positions):
            catalogue.update(positions, values[len(records) :], started)
        candidates.encode(slots)
        if candidates.encodings != encodings:  # a new or changed listing may name other counts: a second trip
            cells = request_cells(keys, viewer_hashes, candidates.parts, slots, owners)
            if values and len(stale := stale_names(keys, shared, cells, fresh_since)):
                again = time.monotonic()
                if more := await self.reads.read(names.records(stale)):
                    shared.load(stale, more, again)
                waited, degraded = waited + time.monotonic() - again, not more

        if values:
            self._users.load(viewer_names(len(requests)), values[: len(requests)], time.monotonic())
        times = np.array([request.time for request in requests], np.float64)
        lookup = Lookup(keys, shared, self._users if values else _UNREAD, cells, owners, times)
        readings = lookup.readings(viewer_hashes, len(slots) if read_ads else len(requests))
        pair_counts = candidates.pair_encoder.encode(lookup)
        return Gathered(viewers, candidates, slots, owners, readings, pair_counts, degraded, waited)

    def refresh(self, changed: Tokens, records: Records, read_at: float) -> None:
        """Take over shared records that this worker has just counted, so that its own events show at once."""
        self._records().load(changed, split(*records.cells(changed)), read_at)
