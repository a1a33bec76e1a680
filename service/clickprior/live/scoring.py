"""From requests to the network's inputs, in one store round trip once the ads are known."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clickprior.core.arrays import Array, Tokens
from clickprior.core.counting import Readings
from clickprior.core.fields import Attributes
from clickprior.core.keys import USER
from clickprior.core.records import Records, split
from clickprior.core.requests import read_requests, request_cells, stale_names, viewer_names
from clickprior.errors import FieldError
from clickprior.live.candidates import MAX_LISTINGS, Candidates, Catalogue
from clickprior.live.shared_reads import SharedReads
from clickprior.models.model import Model
from clickprior.schemas import ScoreRequest, seconds
from clickprior.stores import names

FRESH_SECONDS = 0.9
"""How long a worker keeps an ad's counts and attributes. A user's counts are read for every request."""
MAX_RECORDS = 500_000
_UNREAD = Records()


@dataclass(slots=True)
class Gathered:
    """Everything that the network needs for some requests. Their ads are end to end."""

    viewers: Attributes
    candidates: Candidates
    slots: Array
    owners: Array
    readings: Readings
    degraded: bool
    waited_seconds: float

    def inputs(self) -> list[Array]:
        summaries = [table.take(self.slots, axis=0) for table in self.candidates.summaries]
        return self.candidates.model.inputs(self.viewers, summaries, self.readings, self.owners)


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

    async def gather(self, model: Model, requests: Sequence[ScoreRequest]) -> Gathered:
        """Each request has at least one ad. A `FieldError` comes before any waiting."""
        keys, candidates, shared = model.features.keys, self._candidates(model), self._records()
        try:
            viewers = model.features.viewer_side.read(
                [{"user": request.user, "context": request.context} for request in requests]
            )
        except FieldError as error:
            raise FieldError(error.problem, *error.where[1:]) from None
        slots, catalogue = candidates.slots([request.ads for request in requests]), candidates.catalogue
        owners = np.arange(len(requests)).repeat([len(request.ads) for request in requests])
        viewer_parts, listed = keys.viewer_parts(viewers.tokens), candidates.listing[slots]
        cells = request_cells(keys, viewer_parts, candidates.parts, slots, owners)

        started = time.monotonic()
        fresh_since = max(started - FRESH_SECONDS, 0.0)
        positions = listed[catalogue.read_at[listed] <= fresh_since].tolist()
        stale = stale_names(keys, shared, cells, fresh_since)
        records = names.records(cells[: len(requests), USER].tolist() + stale)
        values = await self.reads.read(records + [catalogue.names[position] for position in positions])
        waited, degraded = time.monotonic() - started, values is None
        if values:
            if stale:
                shared.load(np.array(stale, np.uint64), values[len(requests) : len(records)], started)
            catalogue.update(positions, values[len(records) :], started)
        candidates.encode(slots)
        # A new or changed listing may name other counts, which takes a second trip.
        known, cells = cells, request_cells(keys, viewer_parts, candidates.parts, slots, owners)
        if values and known.tobytes() != cells.tobytes() and (stale := stale_names(keys, shared, cells, fresh_since)):
            again = time.monotonic()
            if more := await self.reads.read(names.records(stale)):
                shared.load(np.array(stale, np.uint64), more, started)
            waited, degraded = waited + time.monotonic() - again, not more

        if values:
            self._users.load(viewer_names(len(requests)), values[: len(requests)], 1.0)
        now = time.time()
        times = np.array([seconds(request.timestamp, now) for request in requests], np.float64)
        readings = read_requests(keys, shared, self._users if values else _UNREAD, cells, viewer_parts, owners, times)
        return Gathered(viewers, candidates, slots, owners, readings, degraded, waited)

    def refresh(self, changed: Tokens, records: Records, read_at: float) -> None:
        """Take over shared records that this worker has just counted, so that its own events show at once."""
        self._records().load(changed, split(*records.cells(changed)), read_at)
