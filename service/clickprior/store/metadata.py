"""The store's record of itself: which keys it counts, and which logs it has been given."""

import secrets
from collections.abc import Callable, Sequence

from msgspec.json import decode
from pydantic import BaseModel, Field

from clickprior.counts.keys import ALWAYS, Key, describe, with_builtins
from clickprior.errors import InputError, ModelError
from clickprior.store import names
from clickprior.store.base import CompareAndSet, Store

FORMAT_VERSION = 2
"""Of everything in a store: names, cells, event states, catalogue entries and this record."""
MAX_KEYS = 63


class Span(BaseModel):
    """Consecutive rows of a sorted log that these keys have counted."""

    first_time: float
    last_time: float
    rows: int
    digest: int
    keys: list[int]


class Job(BaseModel):
    """A backfill that has begun, with what it needs to make the same writes again."""

    id: str
    buckets: int
    recent_since: float


class Metadata(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str = Field(default_factory=lambda: secrets.token_hex(6))  # tells this store from a lost one
    keys: list[Key]  # counted live; only ever added to
    ready: list[Key]  # those that have counted the past as well
    spans: list[Span] = []
    adopted: dict[str, list[int]] = {}  # by store id: the keys that have been given the events logged under it
    unfinished: Job | None = None

    @classmethod
    def parse(cls, stored: bytes) -> "Metadata":
        if (version := decode(stored)["format_version"]) != FORMAT_VERSION:
            remedy = "Stop the old service, and run `clickprior migrate`." if version < FORMAT_VERSION else "Upgrade."
            raise InputError(f"The store has format {version}, and this clickprior reads {FORMAT_VERSION}. {remedy}")
        return cls.model_validate_json(stored)

    def count_from_now(self, keys: Sequence[Key]) -> None:
        self.keys = with_builtins([*self.keys, *keys])
        if len(self.keys) > MAX_KEYS:
            raise InputError(f"A store counts at most {MAX_KEYS} keys. Backfill an empty store with those you use.")

    def require(self, version: str, keys: Sequence[Key]) -> None:
        if lacking := [key for key in keys if key not in self.ready]:
            raise ModelError(
                f"Version {version} is refused: the store has no counts for {', '.join(map(describe, lacking))}. "
                "Run `clickprior backfill` with its config first."
            )


async def amend(
    store: Store, keys: Sequence[Key] = ALWAYS, change: Callable[[Metadata], None] | None = None
) -> Metadata:
    """Read and change it, atomically. An empty store has no past to lack, so it starts with `keys` ready."""
    while True:
        (stored,) = await store.read([names.METADATA])
        metadata = Metadata.parse(stored) if stored else Metadata(keys=with_builtins(keys), ready=with_builtins(keys))
        if change:
            change(metadata)
        content = metadata.model_dump_json().encode()
        if content == stored or not await store.commit([CompareAndSet(names.METADATA, stored or b"", content)]):
            return metadata


async def read_metadata(store: Store) -> Metadata | None:
    (stored,) = await store.read([names.METADATA])
    return Metadata.parse(stored) if stored else None
