"""The catalogue entries that a worker has read, whatever the model. It only grows, and is replaced when full."""

from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from clickprior.arrays import Array, grown
from clickprior.store import names

MAX_ENTRIES = 400_000


class CatalogueCache:
    """Entries are known by their number."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self.names: list[bytes] = []  # in the store
        self.stored: list[bytes | None] = []
        self._read_at = np.zeros(0)
        self.revisions = np.zeros(0, np.int64)  # one rises when its entry changes

    @property
    def full(self) -> bool:
        return len(self.names) > MAX_ENTRIES

    def entry(self, ad_id: str) -> int:
        entry = self._numbers.setdefault(ad_id, len(self.names))
        if entry == len(self.names):
            self.names.append(names.ad(ad_id))
            self.stored.append(None)
            self._read_at, self.revisions = grown(self._read_at, entry + 1), grown(self.revisions, entry + 1)
        return entry

    def stale(self, entries: Array, fresh_since: float) -> Array:
        return entries[self._read_at.take(entries) <= fresh_since]

    def update(self, entries: Array, stored: Sequence[bytes | None], read_at: float) -> None:
        newer = self._read_at.take(entries) <= read_at
        self._read_at[entries[newer]] = read_at
        for entry, value in compress(zip(entries.tolist(), stored, strict=True), newer.tolist()):
            if value != self.stored[entry]:
                self.stored[entry] = value
                self.revisions[entry] += 1

    def expire(self, ad_ids: Iterable[str]) -> None:
        for ad_id in ad_ids:
            if (entry := self._numbers.get(ad_id)) is not None:
                self._read_at[entry] = 0
