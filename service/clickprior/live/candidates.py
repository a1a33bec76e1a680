"""What a worker keeps of the ads that it has scored.

Both tables only grow. A full one is replaced by an empty one, and requests under way keep the old.
"""

import marshal
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from clickprior.core.arrays import Array
from clickprior.core.fields import Attributes, Record, Source
from clickprior.core.values import as_text
from clickprior.core.vocabulary import Vocabulary
from clickprior.errors import FieldError
from clickprior.live import listings
from clickprior.models.model import Model
from clickprior.schemas import checked_ad
from clickprior.stores import names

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
            self.read_at, self.revision = (
                _grown(self.read_at, position + 1),
                _grown(self.revision, position + 1),
            )
        return position

    def update(self, positions: Sequence[int], stored: Sequence[bytes | None], read_at: float) -> None:
        for position, value in zip(positions, stored, strict=True):
            if read_at >= self.read_at[position]:
                self.read_at[position] = read_at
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
        self._inline: list[Record] = [{}]  # slot 0 means "not here"
        self._ignored: dict[int, list[str]] = {}
        self.listing = np.zeros(0, np.int64)
        self.revision = np.zeros(0, np.int64)  # of the listing that was encoded, plus one
        self.parts = np.zeros((0, len(model.features.keys.names)), np.uint64)
        self.rows = np.zeros((0, len(model.features.ad_side.tokens)), np.int32)  # in the embedding tables
        self.summaries = [part[:0] for part in model.blank_summary]
        self._slot_bytes = 500 + sum(part.nbytes for part in model.blank_summary)
        self._bytes = 0

    @property
    def full(self) -> bool:
        return self._bytes > MAX_CANDIDATE_BYTES

    def slots(self, requests: Sequence[Sequence[Any]]) -> Array:
        """The slots of the ads of some requests, end to end."""
        ads = list(chain.from_iterable(requests))
        try:
            keys = np.fromiter(map(xxh3_64_intdigest, map(str.encode, ads)), np.uint64, len(ads))
        except TypeError:  # not all are bare ids; marshal is the quickest way to tell plain data apart exactly
            contents = map(marshal.dumps, ads, repeat(2))
            keys = np.fromiter(map(xxh3_64_intdigest, contents, repeat(1)), np.uint64, len(ads))
        slots = self._slots.rows(keys)
        if not slots.all():
            places, new = [index for own in requests for index in range(len(own))], dict[int, int]()
            try:
                for at in np.flatnonzero(slots == 0).tolist():
                    if (key := int(keys[at])) not in new:
                        new[key] = self._add(checked_ad(ads[at], places[at]), places[at])
            finally:
                self._slots.add(np.array(list(new), np.uint64), np.array(list(new.values())))
            slots = self._slots.rows(keys)
        return slots

    def _add(self, ad: Any, index: int) -> int:
        slot, group = len(self._inline), self.model.features.spec.fields.ad
        if type(ad) is dict:
            for name, problem in group.problems(ad).items():
                raise FieldError(problem, "ads", index, name)
            if unread := group.unread(ad, "ad"):
                self._ignored[slot] = unread
            self._bytes += 4 * len(marshal.dumps(ad))
        else:
            ad = {"id": ad}
        if slot >= len(self.listing):
            tables: list[Array] = [self.listing, self.revision, self.parts, self.rows, *self.summaries]
            self.listing, self.revision, self.parts, self.rows, *self.summaries = (_grown(t, slot + 1) for t in tables)
        self.listing[slot] = self.catalogue.position(as_text(ad.get("id")))
        self._inline.append(ad)
        self._bytes += self._slot_bytes
        return slot

    def ignored(self, slots: Array) -> list[str]:
        if not self._ignored:
            return []
        return list({name for slot in self._ignored.keys() & slots.tolist() for name in self._ignored[slot]})

    def attributes(self, slots: Array) -> Attributes:
        stored, features = self.catalogue.stored, self.model.features
        rows: list[dict[Source, Record]] = [
            {"ad": listings.merged(listings.attributes(stored[position]), self._inline[slot])}
            for slot, position in zip(slots.tolist(), self.listing[slots].tolist(), strict=True)
        ]
        try:
            return features.ad_side.read(rows)
        except FieldError:  # inline values were checked, so it is a listing that predates the model
            return features.ad_side.read([{"ad": features.spec.fields.ad.readable(row["ad"])} for row in rows])

    def encode(self, slots: Array) -> bool:
        """Encode the ads that are new or whose listing has changed, and say whether there were any."""
        outdated = self.revision[slots] <= self.catalogue.revision[self.listing[slots]]
        if not outdated.any():
            return False
        slots, features = np.unique(slots[outdated]), self.model.features
        attributes = self.attributes(slots)
        for table, part in zip(self.summaries, self.model.summarise(attributes), strict=True):
            table[slots] = part
        self.parts[slots] = features.keys.ad_parts(attributes.tokens)
        self.rows[slots] = features.vocabulary.rows(attributes.tokens)
        self.revision[slots] = self.catalogue.revision[self.listing[slots]] + 1
        return True
