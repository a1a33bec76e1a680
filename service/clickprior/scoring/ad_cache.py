"""Ads as one model sees them, a row for each: the ad tower's outputs, and the hashes for the count keys.

It only grows. A full one is replaced by an empty one, and requests under way keep the old.
"""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from clickprior.arrays import Array, grown
from clickprior.attributes.fields import Record, SideValues, Source
from clickprior.attributes.values import as_text
from clickprior.errors import FieldError
from clickprior.features.cache import CachedEncoder
from clickprior.features.vocabulary import Vocabulary
from clickprior.models.model import Model
from clickprior.scoring.catalogue_cache import CatalogueCache
from clickprior.scoring.request import Candidates
from clickprior.store import catalogue

MAX_BYTES = 256 << 20


class AdCache:
    def __init__(self, model: Model, catalogue: CatalogueCache) -> None:
        self.model, self.catalogue = model, catalogue
        self._rows = Vocabulary.empty()  # by the hash of the ad as it was sent
        self.sent: list[Record] = [{}]  # row 0 means "not here"
        self._ignored: dict[int, list[str]] = {}
        self.entries = np.zeros(1, np.int64)  # in the catalogue
        self._outdated_by = np.zeros(1, np.int64)  # the first revision of its entry that was not encoded
        self.hashes = np.zeros((1, len(model.features.keys.names)), np.uint64)
        self.embedding_rows = np.zeros((1, len(model.features.ad_side.tokens)), np.int32)
        self.missing = np.zeros((1, len(model.features.ad_side.columns)), bool)
        self.unknown = np.zeros(1, bool)  # sent as a bare id, and not in the catalogue
        self.outputs = [np.zeros_like(output) for output in model.blank_ad_outputs]
        self._row_bytes = 500 + sum(output.nbytes for output in self.outputs)
        self._sent_bytes = 0
        self.revision = 0  # rises whenever a row changes
        self.count_encoder = CachedEncoder(model.features)

    def __len__(self) -> int:
        return len(self.sent)

    @property
    def full(self) -> bool:
        return len(self) * self._row_bytes + 4 * self._sent_bytes > MAX_BYTES

    def successor(self, model: Model) -> "AdCache":
        """The same ads in the same rows, yet to be encoded. A model with other fields has to check them anew."""
        new = AdCache(model, self.catalogue)
        if model.features.spec.fields.ad == self.model.features.spec.fields.ad:
            new._rows, new.sent, new._ignored = deepcopy(self._rows), self.sent.copy(), self._ignored.copy()
            new._sent_bytes = self._sent_bytes
            new._grow(len(self))
            new.entries[: len(self)] = self.entries[: len(self)]
        return new

    def _grow(self, size: int) -> None:
        self.entries, self._outdated_by = grown(self.entries, size), grown(self._outdated_by, size)
        self.hashes, self.embedding_rows = grown(self.hashes, size), grown(self.embedding_rows, size)
        self.missing, self.unknown = grown(self.missing, size), grown(self.unknown, size)
        self.outputs = [grown(output, size) for output in self.outputs]

    def rows(self, requests: Sequence[Candidates]) -> Array:
        """The rows of their ads, end to end. Ads that are new get one."""
        hashes = np.concatenate([ads.hashes for ads in requests])
        rows = self._rows.rows(hashes)
        if rows.all():
            return rows
        for ads in requests:
            self._add_new(ads)
        return self._rows.rows(hashes)

    def _add_new(self, ads: Candidates) -> None:
        places = np.flatnonzero(self._rows.rows(ads.hashes) == 0)
        _, firsts = np.unique(ads.hashes[places], return_index=True)
        places, added = np.sort(places[firsts]), []
        try:
            for place, candidate in zip(places.tolist(), ads.read(places.tolist()), strict=False):
                added.append(self._add(candidate.attributes, place))
                self._sent_bytes += candidate.size_bytes
        finally:
            self._rows.add(ads.hashes[places[: len(added)]], np.array(added))

    def _add(self, ad: Record, place: int) -> int:
        row, group = len(self), self.model.features.spec.fields.ad
        for name, problem in group.problems(ad).items():
            raise FieldError(problem, "ads", place, name)
        if unread := group.unread(ad, "ad"):
            self._ignored[row] = unread
        if row >= len(self.entries):
            self._grow(row + 1)
        self.entries[row] = self.catalogue.entry(as_text(ad.get("id")))
        self.sent.append(ad)
        return row

    def ignored(self, rows: Array) -> list[str]:
        if not self._ignored:
            return []
        return list({name for row in self._ignored.keys() & rows.tolist() for name in self._ignored[row]})

    def attributes(self, rows: Array) -> list[Record]:
        """As they were sent, with the rest from the catalogue."""
        stored = self.catalogue.stored
        return [
            catalogue.merged(catalogue.attributes(stored[entry]), self.sent[row])
            for row, entry in zip(rows.tolist(), self.entries[rows].tolist(), strict=True)
        ]

    def values(self, rows: Array) -> SideValues:
        ads: list[dict[Source, Record]] = [{"ad": ad} for ad in self.attributes(rows)]
        return self.model.features.ad_side.read(ads, stored=True)

    def encode(self, rows: Array) -> None:
        """Encode the ads that are new or whose catalogue entry has changed."""
        outdated = self._outdated_by.take(rows) <= self.catalogue.revisions.take(self.entries.take(rows))
        if not outdated.any():
            return
        rows, features = np.unique(rows[outdated]), self.model.features
        values = self.values(rows)
        for kept, output in zip(self.outputs, self.model.ad_tower(values), strict=True):
            kept[rows] = output
        self.hashes[rows] = features.keys.ad_hashes(values.tokens)
        self.embedding_rows[rows] = features.vocabulary.rows(values.tokens)
        self.missing[rows] = features.ad_side.missing_in(values)
        self.unknown[rows] = [self._is_unknown(row) for row in rows.tolist()]
        self._outdated_by[rows] = self.catalogue.revisions[self.entries[rows]] + 1
        self.revision += 1

    def _is_unknown(self, row: int) -> bool:
        if catalogue.is_listed(self.catalogue.stored[self.entries[row]]):
            return False
        return catalogue.is_bare(self.sent[row], self.model.features.spec.fields.ad.names)
