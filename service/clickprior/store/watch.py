"""A worker's view of its store: which generation is in use, and whether it is behind the history."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress

from clickprior.counts.keys import Key
from clickprior.errors import ClickpriorError
from clickprior.settings import Settings
from clickprior.store.base import Store
from clickprior.store.marker import Marker, read_marker
from clickprior.store.metadata import Metadata, read_standing
from clickprior.store.names import Generation

logger = logging.getLogger("clickprior")
_NONE = Generation.new()
"""It has no records, as an empty store has none."""
_EVICTED = "has dropped keys for lack of memory, and needs more"
POLL_SECONDS = 1.0
MARKER_SECONDS = 2.0
"""The store is looked at even if the history's storage takes longer than this."""


class Watch:
    """Scoring reads the metadata with every batch. The marker and the shards' heads are polled."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._history_url = store, settings.history_url
        self.generation = _NONE
        self.behind = self.may_evict = False
        self._evicted: int | None = None
        self._evicted_from: str | None = None  # a generation
        self._needed: set[Key] = set()
        self._marker: Marker | None = None
        self._reading_marker: asyncio.Task[None] | None = None
        self._stored: bytes | None = None
        self._metadata: Metadata | None = None
        self._first_generation: str | None = None
        self._uneven: Metadata | None = None  # under this, some shard was found to be lost or rolled back

    def need(self, keys: Iterable[Key]) -> None:
        """Those of the models in use."""
        self._needed = set(keys)

    def see(self, stored: bytes | None) -> None:
        """The metadata, as it has just been read."""
        if stored != self._stored:
            self._stored, metadata = stored, None
            with suppress(ClickpriorError):  # a store of another format is as good as empty
                metadata = Metadata.parse(stored) if stored else None
            self._judge(metadata)

    def is_sure(self, metadata: Metadata) -> bool:
        """Whether a store with this metadata knows every id that is open."""
        return metadata.caught_up and not self._fault(metadata)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self.look()

    async def look(self) -> None:
        """The marker is written after the store, so it is read before it."""
        if self._reading_marker is None or self._reading_marker.done():
            self._reading_marker = asyncio.create_task(asyncio.to_thread(self._read_marker))
            await asyncio.wait([self._reading_marker], timeout=MARKER_SECONDS)
        with suppress(ClickpriorError):
            metadata, position = await read_standing(self._store)
            self._uneven = metadata if metadata and position != metadata.position else None
            if metadata != self._metadata:
                self._stored = metadata.model_dump_json().encode() if metadata else None
            self._judge(metadata)
            await self._look_for_evictions()

    async def _look_for_evictions(self) -> None:
        """What Redis dropped cannot be told, so only a rebuild makes the store whole."""
        eviction = await self._store.eviction()
        if eviction.is_allowed and not self.may_evict:
            logger.warning("Redis drops counts when it is full. Set its maxmemory-policy to noeviction.")
        if self._evicted is not None and eviction.names > self._evicted:
            self._evicted_from = self.generation.id
        self.may_evict, self._evicted = eviction.is_allowed, eviction.names
        self._judge(self._metadata)

    def _read_marker(self) -> None:
        with suppress(Exception):  # each file system has errors of its own, and scoring does not need this one
            self._marker = read_marker(self._history_url)

    def _judge(self, metadata: Metadata | None) -> None:
        self._metadata = metadata
        self.generation = metadata.names if metadata else _NONE
        if metadata:
            self._first_generation = self._first_generation or metadata.generation
        fault = self._fault(metadata)
        if fault and not self.behind:
            command = "backfill --rebuild" if fault == _EVICTED else "backfill"
            logger.warning("Scores are degraded. The store %s. Run `clickprior %s`.", fault, command)
        elif self.behind and not fault:
            logger.info("The store has caught up with the history.")
        self.behind = bool(fault)

    def _fault(self, metadata: Metadata | None) -> str | None:
        marker = self._marker
        if metadata and metadata.generation == self._evicted_from:
            return _EVICTED
        if metadata is None or metadata.position is None:
            if self._first_generation not in (None, metadata and metadata.generation):
                return "has been emptied"
            return "has not been built from the history" if marker else None
        if metadata == self._uneven:
            return "has lost a shard, or one has been rolled back"
        if marker and marker.history != metadata.history:
            return f"was built from another history than {self._history_url}"
        if marker and marker.batch > metadata.position:
            return "is behind the history"
        return None if self._needed.issubset(metadata.keys) else "does not count every key of the versions in use"
