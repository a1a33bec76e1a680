"""The interface of a store."""

from collections.abc import AsyncIterator, Sequence
from typing import Protocol

from msgspec import Struct

ANYTHING = b"*"
SEALED = b"-"
"""What is left of a bucket that takes no more entries."""
MARK_BYTES = 8


class CompareAndSet(Struct, gc=False):
    """Set a value, provided that it is still what was seen: b"" for nothing, or `ANYTHING`.

    A `value` of b"" deletes.
    """

    name: bytes
    seen: bytes
    value: bytes
    ttl_seconds: int = 0  # 0 is for ever


class Splice(Struct, gc=False):
    """Put an entry in a bucket, which is entries end to end. Each starts with a mark that occurs nowhere else in it.

    It replaces `seen`, provided that is still there. If `seen` is b"", it goes at the end, provided that its mark is
    not there. It also fails if the bucket has been sealed, or has gone since it was read.
    """

    name: bytes
    seen: bytes
    entry: bytes
    ttl_seconds: int  # the bucket is kept at least this long
    bucket_bytes: int  # when it was read


Update = CompareAndSet | Splice


class Append(Struct, gc=False):
    """Add cells to the end of a record.

    With `merged`, the record is kept short: if it still starts with `seen`, that start becomes `merged`,
    which includes the new cells. Either way the record means the same, so appends never conflict.
    """

    name: bytes
    cells: bytes
    seen: bytes = b""
    merged: bytes = b""
    ttl_seconds: int = 0


class Eviction(Struct, frozen=True):
    is_allowed: bool = False  # by the store's settings
    names: int = 0  # dropped to make room, since it started


class Store(Protocol):
    """Every method raises `Unavailable` when the store cannot answer."""

    sharded: bool
    """Whether a commit is atomic only within each shard. Known after the first call."""

    async def read(self, names: Sequence[bytes]) -> list[bytes | None]:
        """In one round trip."""

    async def commit(self, updates: Sequence[Update], appends: Sequence[Append] = ()) -> set[bytes]:
        """Write everything, or nothing if a comparison fails. Returns the names of the values that were not written."""

    def scan(self, start: bytes) -> AsyncIterator[list[bytes]]:
        """Batches of the names whose part after the shard's tag begins with `start`, in no order.

        A name that is there throughout comes at least once, and may come twice. The caller may write meanwhile.
        """

    async def eviction(self) -> Eviction: ...

    async def close(self) -> None: ...
