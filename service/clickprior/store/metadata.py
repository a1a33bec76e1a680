"""The store's record of itself: which keys it counts, and how far into the history it has got."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.json import decode
from pydantic import BaseModel, Field

from clickprior.counts.keys import ALWAYS, Key, describe, with_builtins
from clickprior.errors import InputError, ModelError
from clickprior.store import names
from clickprior.store.base import CompareAndSet, Store
from clickprior.store.names import Generation

FORMAT_VERSION = 2
"""Of everything in a store: names, cells, event states, catalogue entries and this record."""
MAX_KEYS = 63
_generation = lru_cache(4)(Generation)


class Metadata(BaseModel):
    format_version: int = FORMAT_VERSION
    generation: str = Field(default_factory=lambda: Generation.new().id)  # the one in use
    keys: list[Key]
    history: str | None = None  # the id of the one that it was built from
    position: int | None = None  # the last batch of that history that it has all of
    caught_up: bool = False  # with what was sent while it was being built
    drafts: list[str] = []  # generations that are being written
    swept: bool = True  # of the generations that are no longer wanted

    @property
    def names(self) -> Generation:
        return _generation(self.generation)

    @classmethod
    def parse(cls, stored: bytes) -> Metadata:
        if (version := decode(stored)["format_version"]) != FORMAT_VERSION:
            remedy = "Stop the old service, and run `clickprior migrate`." if version < FORMAT_VERSION else "Upgrade."
            raise InputError(f"The store has format {version}, and this clickprior reads {FORMAT_VERSION}. {remedy}")
        return cls.model_validate_json(stored)

    def require(self, version: str, keys: Sequence[Key]) -> None:
        if lacking := [key for key in keys if key not in self.keys]:
            raise ModelError(
                f"Version {version} is refused: the store has no counts for {', '.join(map(describe, lacking))}. "
                "Run `clickprior backfill` with its config first."
            )


async def amend(
    store: Store, keys: Sequence[Key] = ALWAYS, change: Callable[[Metadata], None] | None = None
) -> Metadata:
    """Read and change it, atomically. An empty store starts to count `keys`."""
    while True:
        (stored,) = await store.read([names.METADATA])
        metadata = Metadata.parse(stored) if stored else Metadata(keys=with_builtins(keys))
        if change:
            change(metadata)
        content = metadata.model_dump_json().encode()
        if content == stored or not await store.commit([CompareAndSet(names.METADATA, stored or b"", content)]):
            return metadata


async def read_metadata(store: Store) -> Metadata | None:
    (stored,) = await store.read([names.METADATA])
    return Metadata.parse(stored) if stored else None


class Standing(NamedTuple):
    metadata: Metadata | None
    position: int | None  # that every shard has reached. None if the store was never built, or a shard is lost


async def read_standing(store: Store) -> Standing:
    metadata = await read_metadata(store)
    while metadata and metadata.position is not None:
        heads = await store.read(metadata.names.heads(store.sharded))
        if all(head and head.isdigit() for head in heads):
            return Standing(metadata, min(metadata.position, *(int(head or 0) for head in heads)))
        earlier, metadata = metadata, await read_metadata(store)
        if metadata == earlier:  # so it was not a rebuild that deleted them
            break
    return Standing(metadata, None)
