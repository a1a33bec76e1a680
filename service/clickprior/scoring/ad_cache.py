"""What a worker keeps of the ads that it has scored.

Both tables only grow. A full one is replaced by an empty one, and requests under way keep the old.
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from itertools import compress
from typing import Any

import numpy as np

from clickprior.arrays import Array
from clickprior.attributes.fields import Record, SideValues, Source
from clickprior.attributes.values import as_text
from clickprior.errors import FieldError
from clickprior.features.vocabulary import Vocabulary
from clickprior.models.model import Model
from clickprior.scoring.batch_counts import PairEncoder
from clickprior.scoring.request import ScoringRequest
from clickprior.store import catalogue, names

MAX_LISTINGS = 400_000
MAX_CANDIDATE_BYTES = 256 << 20


def _grown(array: Array, size: int) -> Array:
    if size <= len(array):
        return array
    grown = np.zeros((2 * size, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


class Catalogue:
    """Catalogue entries by position, whatever the model."""

    def __init__(self) -> None:
        self.positions: dict[str, int] = {}
        self.names: list[bytes] = []
        self.stored: list[bytes | None] = []
        self.read_at = np.zeros(0)
        self.revision = np.zeros(0, np.int64)  # rises when an entry changes

    def position(self, ad_id: str) -> int:
        position = self.positions.setdefault(ad_id, len(self.names))
        if position == len(self.names):
            self.names.append(names.listing(ad_id))
            self.stored.append(None)
            self.read_at, self.revision = _grown(self.read_at, position + 1), _grown(self.revision, position + 1)
        return position

    def update(self, positions: Array, stored: Sequence[bytes | None], read_at: float) -> None:
        newer = self.read_at.take(positions) <= read_at
        self.read_at[positions[newer]] = read_at
        for position, value in compress(zip(positions.tolist(), stored, strict=True), newer.tolist()):
            if value != self.stored[position]:
                self.stored[position] = value
                self.revision[position] += 1

    def expire(self, ad_ids: Iterable[str]) -> None:
        for ad_id in ad_ids:
            if (position := self.positions.get(ad_id)) is not None:
                self.read_at[position] = 0


class Candidates:
    """Ads as one model sees them, by slot: their share of the network, and of the count keys."""

    def __init__(self, model: Model, catalogue: Catalogue) -> None:
        self.model, self.catalogue = model, catalogue
        self._slots = Vocabulary.empty()  # by the hash of the ad as it was sent
        self.inline: list[Record] = [{}]  # slot 0 means "not here"
        self._ignored: dict[int, list[str]] = {}
        self.listing = np.zeros(0, np.int64)
        self.revision = np.zeros(0, np.int64)  # of the listing that was encoded, plus one
        self.parts = np.zeros((0, len(model.features.keys.names)), np.uint64)
        self.rows = np.zeros((0, len(model.features.ad_side.tokens)), np.int32)  # in the embedding tables
        self.summaries = [part[:0] for part in model.blank_ad_outputs]
        self._slot_bytes = 500 + sum(part.nbytes for part in model.blank_ad_outputs)
        self._bytes = 0
        self.encodings = 0  # rises whenever a slot changes
        self.pair_encoder = PairEncoder(model.features.pair_counts)

    @property
    def full(self) -> bool:
        return self._bytes > MAX_CANDIDATE_BYTES

    def successor(self, model: Model) -> "Candidates":
        """The same ads in the same slots, yet to be encoded. A model with other fields has to check them anew."""
        new = Candidates(model, self.catalogue)
        if model.features.spec.fields.ad == self.model.features.spec.fields.ad:
            new._slots, new.inline, new._ignored = deepcopy(self._slots), self.inline.copy(), self._ignored.copy()
            new._grow(len(self.inline))
            new.listing[: len(self.inline)] = _grown(self.listing, 1)[: len(self.inline)]
            new._bytes = self._bytes + len(self.inline) * (new._slot_bytes - self._slot_bytes)
        return new

    def _grow(self, size: int) -> None:
        tables: list[Array] = [self.listing, self.revision, self.parts, self.rows, *self.summaries]
        self.listing, self.revision, self.parts, self.rows, *self.summaries = (_grown(t, size) for t in tables)

    def slots(self, questions: Sequence[ScoringRequest]) -> Array:
        """The slots of their ads, end to end."""
        slots = self._slots.rows(hashes := np.concatenate([question.ads for question in questions]))
        if slots.all():
            return slots
        for question in questions:
            places = np.flatnonzero(self._slots.rows(question.ads) == 0)
            places, new = np.sort(places[np.unique(question.ads[places], return_index=True)[1]]), []
            try:
                for place, (ad, size) in zip(places.tolist(), question.read_ads(places.tolist()), strict=False):
                    new.append(self._add(ad, place))
                    self._bytes += self._slot_bytes + 4 * size
            finally:
                self._slots.add(question.ads[places[: len(new)]], np.array(new))
        return self._slots.rows(hashes)

    def _add(self, ad: Any, index: int) -> int:
        slot, group = len(self.inline), self.model.features.spec.fields.ad
        if type(ad) is dict:
            for name, problem in group.problems(ad).items():
                raise FieldError(problem, "ads", index, name)
            if unread := group.unread(ad, "ad"):
                self._ignored[slot] = unread
        else:
            ad = {"id": ad}
        if slot >= len(self.listing):
            self._grow(slot + 1)
        self.listing[slot] = self.catalogue.position(as_text(ad.get("id")))
        self.inline.append(ad)
        return slot

    def ignored(self, slots: Array) -> list[str]:
        if not self._ignored:
            return []
        return list({name for slot in self._ignored.keys() & slots.tolist() for name in self._ignored[slot]})

    def attributes(self, slots: Array) -> SideValues:
        stored, features = self.catalogue.stored, self.model.features
        rows: list[dict[Source, Record]] = [
            {"ad": catalogue.merged(catalogue.attributes(stored[position]), self.inline[slot])}
            for slot, position in zip(slots.tolist(), self.listing[slots].tolist(), strict=True)
        ]
        try:
            return features.ad_side.read(rows)
        except FieldError:  # inline values were checked, so it is a listing that predates the model
            return features.ad_side.read([{"ad": features.spec.fields.ad.readable(row["ad"])} for row in rows])

    def encode(self, slots: Array) -> None:
        """Encode the ads that are new or whose listing has changed."""
        outdated = self.revision.take(slots) <= self.catalogue.revision.take(self.listing.take(slots))
        if not outdated.any():
            return
        slots, features = np.unique(slots[outdated]), self.model.features
        attributes = self.attributes(slots)
        for table, part in zip(self.summaries, self.model.ad_tower(attributes), strict=True):
            table[slots] = part
        self.parts[slots] = features.keys.ad_hashes(attributes.tokens)
        self.rows[slots] = features.vocabulary.rows(attributes.tokens)
        self.revision[slots] = self.catalogue.revision[self.listing[slots]] + 1
        self.encodings += 1
