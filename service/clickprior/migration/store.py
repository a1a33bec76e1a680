"""A store of format 1 as one of today's format.

Each record moves to its new name in one commit, and the metadata changes last. So a migration that is cut
short leaves a store that nothing will use, and the next one finishes it.
"""

from collections.abc import Callable

import numpy as np
from msgspec import json

from clickprior.counts.cells import CELL
from clickprior.counts.records import lifetimes
from clickprior.migration import catalogue
from clickprior.store import names
from clickprior.store.base import Append, CompareAndSet, Store
from clickprior.store.metadata import FORMAT_VERSION, Metadata

_CELL_BYTES = 144
"""A cell of format 1 is today's without its last fields, which are zero for it."""


async def migrate_store(store: Store) -> bool:
    """Whether there was anything to do."""
    (stored,) = await store.read([names.METADATA])
    if stored is None or json.decode(stored)["format_version"] != 1:
        if stored:
            Metadata.parse(stored)  # refuses a newer format
        return False
    await _each(store, b"c", _moved_record)
    await _each(store, b"a", _upgraded_entry)
    metadata = Metadata.model_validate(json.decode(stored) | {"format_version": FORMAT_VERSION})
    await store.commit([CompareAndSet(names.METADATA, stored, metadata.model_dump_json().encode())])
    return True


Writes = tuple[list[CompareAndSet], list[Append]]


async def _each(store: Store, start: bytes, upgrade: Callable[[bytes, bytes], Writes]) -> None:
    async for found in store.scan(start):
        while True:
            stored = await store.read(found)
            writes = [upgrade(name, value) for name, value in zip(found, stored, strict=True) if value]
            updates = [update for own, _ in writes for update in own]
            if not await store.commit(updates, [append for _, own in writes for append in own]):
                break


def _moved_record(name: bytes, value: bytes) -> Writes:
    old = np.frombuffer(value, np.uint8).reshape(-1, _CELL_BYTES)
    cells = np.pad(old, [(0, 0), (0, CELL.itemsize - _CELL_BYTES)]).view(CELL).ravel()
    (new_name,) = names.records([int.from_bytes(name[-8:])])
    (ttl_seconds,) = lifetimes(cells, np.array([len(cells)]))
    return [CompareAndSet(name, value, b"")], [Append(new_name, cells.tobytes(), ttl_seconds=ttl_seconds)]


def _upgraded_entry(name: bytes, value: bytes) -> Writes:
    return [CompareAndSet(name, value, catalogue.upgraded(value))], []
