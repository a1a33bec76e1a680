"""Putting, reading and deleting the entries of ads and users. A change is logged durably, then stored."""

import asyncio
import math
import time
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

from clickprior.attributes.fields import Fields, Record
from clickprior.bodies import Listing
from clickprior.errors import NotFound
from clickprior.events.checking import Checker, checked_id
from clickprior.events.event_log import EventLog
from clickprior.schemas import StoredResponse
from clickprior.store import catalogue
from clickprior.store.base import Store
from clickprior.store.catalogue import ADS, USERS, Kind


class Cataloguer:
    def __init__(self, event_log_url: str, store: Store) -> None:
        self._store = store
        self._logs = {kind: EventLog(event_log_url, kind.topic) for kind in (ADS, USERS)}
        self._writing = ThreadPoolExecutor(1, "clickprior-catalogue")
        self._turn = asyncio.Lock()  # so that a worker's changes are dated in the order in which they came

    async def put(self, kind: Kind, listing: Listing, fields: Fields, never: Collection[str] = ()) -> StoredResponse:
        """Attributes in `never` are left out. Of two records with one id, the later wins."""
        checker, parts = Checker(fields), []
        async for first, records in listing:
            parts.append(latest := dict[str, Record]())
            for index, record in enumerate(records, first):
                kept = {name: value for name, value in record.items() if name not in never}
                checker.attributes(kept, getattr(fields, kind.source), kind.source, kind.topic, index)
                checker.ignore([f"{kind.source}.{name}" for name in record.keys() - kept.keys()])
                own_id = checked_id(record["id"], kind.topic, index, "id")
                latest[own_id] = kept | {"id": own_id}
        for latest in parts:
            await self._replace(kind, latest)
        return StoredResponse(stored=len(set().union(*parts)), ignored=sorted(checker.ignored))

    async def get(self, kind: Kind, own_id: str) -> Record:
        (stored,) = await self._store.read([kind.name(own_id)])
        if not catalogue.is_listed(stored):
            raise NotFound(f"The catalogue has no such {kind.source}.")
        return catalogue.parse_attributes(stored)

    async def delete(self, kind: Kind, own_id: str) -> bool:
        """Whether there was an entry. The tombstone is left either way, since a backfill may be on its way."""
        return bool(await self._replace(kind, {own_id: {}}))

    async def _replace(self, kind: Kind, records: Mapping[str, Record]) -> int:
        async with self._turn:
            held = await self._store.read([kind.name(own_id) for own_id in records])
            now = time.time()
            logged = [
                catalogue.log_record(kind, own_id, record, _after(stored, now))
                for (own_id, record), stored in zip(records.items(), held, strict=True)
            ]
            await asyncio.get_running_loop().run_in_executor(self._writing, self._logs[kind].write, logged)
            entries = dict(catalogue.from_log_record(kind, record) for record in logged)
            return await catalogue.add(self._store, kind, entries, now)

    def close(self) -> None:
        self._writing.shutdown()
        for log in self._logs.values():
            log.close()


def _after(stored: bytes | None, now: float) -> float:
    """A change follows what it replaces, even if that was dated by a clock that is ahead of this one."""
    return max(now, math.nextafter(catalogue.decode(stored).newest_time, math.inf))
