"""A generation's life: it is written as a draft, put to use in one step, moved on, and swept away.

Its heads are made before anything else of it, and afterwards only compared and set. So they are missing or out of
date whenever anything of it has been lost.
"""

from collections.abc import Sequence
from typing import Self

from clickprior.counts.keys import Key
from clickprior.errors import Unavailable
from clickprior.store.base import ANYTHING, CompareAndSet, Store, Update
from clickprior.store.metadata import Metadata, amend, read_metadata
from clickprior.store.names import Generation

MOST_DRAFTS = 2
"""A newer draft ends the oldest, whose writer has probably been killed."""


class Superseded(Unavailable):
    """The store is no longer what this work began on. It has to be looked at again."""

    def __init__(self) -> None:
        super().__init__("The store keeps being emptied or rebuilt by others. Check it, and run the command again.")


class Draft:
    """A generation that no worker uses yet."""

    def __init__(self, store: Store, keys: list[Key]) -> None:
        self.store, self.keys, self.names = store, keys, Generation.new()
        self._head, self._commits = b"", 0

    @classmethod
    async def begin(cls, store: Store, keys: list[Key]) -> Self:
        draft = cls(store, keys)

        def claim(metadata: Metadata) -> None:
            if not set(metadata.keys) <= set(keys):
                raise Superseded
            metadata.swept &= len(metadata.drafts) < MOST_DRAFTS
            metadata.drafts = [*metadata.drafts, draft.names.id][-MOST_DRAFTS:]

        await amend(store, keys, claim)
        await draft.write([])
        await sweep(store)
        return draft

    async def write(self, values: Sequence[Update]) -> None:
        self._commits += 1
        await self._commit(values, b"draft %d" % self._commits)

    async def _commit(self, values: Sequence[Update], head: bytes) -> None:
        heads = [CompareAndSet(name, self._head, head) for name in self.names.heads(self.store.sharded)]
        if await self.store.commit([*heads, *values]):
            raise Superseded
        self._head = head

    async def put_to_use(self, history: str | None, position: int) -> Metadata:
        def flip(metadata: Metadata) -> None:
            if self.names.id not in metadata.drafts:
                raise Superseded
            metadata.generation, metadata.keys = self.names.id, self.keys
            metadata.history, metadata.position = history, position
            metadata.drafts, metadata.caught_up, metadata.swept = [], False, False

        await self._commit([], b"%d" % position)
        return await amend(self.store, self.keys, flip)


async def move_on(store: Store, metadata: Metadata, start: int, position: int) -> None:
    """Record that a generation which stood at `start` has been given the batches up to `position`."""
    names = metadata.names.heads(store.sharded)
    while True:
        heads = [head or b"" for head in await store.read(names)]
        if not all(head.isdigit() and int(head) >= start for head in heads):
            raise Superseded
        behind = [(name, head) for name, head in zip(names, heads, strict=True) if int(head) < position]
        if not behind or not await store.commit([CompareAndSet(name, head, b"%d" % position) for name, head in behind]):
            break

    def advance(stored: Metadata) -> None:
        if stored.generation != metadata.generation:
            raise Superseded
        stored.position, stored.caught_up = max(position, stored.position or 0), True

    await amend(store, metadata.keys, advance)


async def sweep(store: Store) -> None:
    """Delete the generations that are neither in use nor drafts. Such a one can never be put to use."""
    before = await read_metadata(store)
    if before is None or before.swept:
        return
    async for found in store.scan(Generation.START):
        metadata = await read_metadata(store)  # after the names, since a generation is entered here before it has any
        wanted = {metadata.generation, *metadata.drafts} if metadata else set()
        if dead := [name for name in found if Generation.id_in(name) not in wanted]:
            await store.commit([CompareAndSet(name, ANYTHING, b"") for name in dead])

    def note(metadata: Metadata) -> None:
        metadata.swept |= (metadata.generation, metadata.drafts) == (before.generation, before.drafts)

    await amend(store, before.keys, note)
