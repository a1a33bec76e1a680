"""Which shards of the catalogue have changed, so that a worker reads an ad's entry again only when it may have."""

import time
from collections.abc import Sequence

import numpy as np

from clickprior.arrays import Array
from clickprior.store import names

MOST_SECONDS = 3600.0
"""An entry that expires changes no revision, so each is read again after this long."""


class Revisions:
    def __init__(self) -> None:
        self._seen: Sequence[bytes | None] = [None] * names.SHARDS
        self._changed_at = np.zeros(names.SHARDS)
        self._read_at = self._written_at = 0.0
        self.changes = 0

    def names_to_read(self, fresh_since: float) -> list[bytes]:
        return names.CATALOGUE_REVISIONS if self._read_at <= max(fresh_since, self._written_at) else []

    def note_own_write(self) -> None:
        self._written_at = time.monotonic()

    def see(self, stored: Sequence[bytes | None], read_at: float) -> None:
        if read_at < self._read_at:
            return
        if stored != self._seen:
            changed = [now != before for now, before in zip(stored, self._seen, strict=True)]
            self._changed_at[changed] = time.monotonic()
            self.changes += 1
        self._seen, self._read_at = stored, read_at

    def entries_fresh_since(self, now: float) -> Array:
        """For each shard."""
        return np.maximum(self._changed_at, now - MOST_SECONDS)
