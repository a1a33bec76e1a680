"""Bringing a store to the history: by catching it up where that is enough, and else by rebuilding it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from clickprior.counts.keys import Key, with_builtins
from clickprior.errors import InputError
from clickprior.events.event_log import EventLog
from clickprior.events.recounting import Diverged
from clickprior.settings import Settings
from clickprior.store import generations, totals, with_store
from clickprior.store.base import Store
from clickprior.store.generations import Draft, Superseded
from clickprior.store.marker import Marker, read_marker, write_marker
from clickprior.store.metadata import MAX_KEYS, Metadata, read_standing
from clickprior_training.history import catalogue_table
from clickprior_training.history.catching_up import can_catch_up, catch_up
from clickprior_training.history.counting import keep_up
from clickprior_training.history.folding import fold
from clickprior_training.history.rebuilding import write_draft
from clickprior_training.history.table import History
from clickprior_training.progress import Progress, quiet

_ATTEMPTS = 10
_MOST_REBUILDS = 2
"""Ids that close faster than a store is rebuilt would have it rebuilt for ever."""


class Synced(NamedTuple):
    rebuilt: bool
    impressions: int  # all of the history's rows after a rebuild, and else those that the store lacked
    new_keys: list[Key]
    ads: int = 0  # whose attributes changed
    users: int = 0


def sync_store(settings: Settings, keys: Sequence[Key], progress: Progress = quiet, rebuild: bool = False) -> Synced:
    """It keeps its keys, and gains these. With `rebuild`, it is rebuilt whatever it holds."""
    return with_store(settings, lambda store: _Sync(settings, store, progress, rebuild).run(keys))


class _Sync:
    def __init__(self, settings: Settings, store: Store, progress: Progress, rebuild: bool) -> None:
        self._settings, self._store, self._progress = settings, store, progress
        self._must_rebuild, self._may_replace, self._rebuilds = rebuild, rebuild, 0
        self._tail = EventLog(settings.event_log_url, "events")
        self._synced = Synced(False, 0, [])

    async def run(self, keys: Sequence[Key]) -> Synced:
        for _ in range(_ATTEMPTS):
            with suppress(Superseded):
                if await self._step(keys):
                    return self._synced
        raise Superseded

    async def _step(self, wanted: Sequence[Key]) -> bool:
        """Whether the store is done. It is read first, so that another run cannot make it seem ahead."""
        metadata, position = await read_standing(self._store)
        history = fold(self._settings).history if metadata and not metadata.caught_up else History.of(self._settings)
        await self._refuse_foreign(metadata, history)
        history, keys = history.created(), self._keys(metadata, wanted)
        if metadata and position is not None and (metadata.history, metadata.keys) == (history.id, keys):
            if not self._must_rebuild and await self._catch_up(metadata, history, position):
                return await self._finish(metadata, history, history.batch)
            if self._rebuilds == _MOST_REBUILDS:
                return await self._finish(metadata, history, position)
        await self._rebuild(history, keys, held=metadata.keys if metadata else keys)
        return False

    async def _refuse_foreign(self, metadata: Metadata | None, history: History) -> None:
        if self._may_replace or metadata is None or metadata.history in (None, history.id):
            return
        if shown := (await totals.read_total(self._store))["impressions"][0, 0]:
            raise InputError(
                f"The store has {shown:,.0f} impressions from another history than {history.url}. "
                "Check --data-dir, --event-log, --redis-url and --namespace. "
                "To replace its counts by this history's, run `clickprior backfill --rebuild`."
            )

    def _keys(self, metadata: Metadata | None, wanted: Sequence[Key]) -> list[Key]:
        keys = with_builtins([*(metadata.keys if metadata else ()), *wanted])
        if len(keys) > MAX_KEYS:
            raise InputError(f"A store counts at most {MAX_KEYS} keys. Backfill an empty store with those you use.")
        never_built = metadata is None or metadata.position is None
        marker = read_marker(self._settings.history_url) if never_built else None
        with_earlier = with_builtins([*keys, *marker.keys]) if marker else keys
        return with_earlier if len(with_earlier) <= MAX_KEYS else keys

    async def _catch_up(self, metadata: Metadata, history: History, position: int) -> bool:
        """Whether that could be done."""
        if not can_catch_up(history, position):
            return False
        try:
            lacked = await catch_up(self._store, metadata, history, position, self._tail, self._progress)
        except Diverged:
            return False
        await generations.move_on(self._store, metadata, position, history.batch)
        self._synced = self._synced._replace(impressions=self._synced.impressions + lacked)
        return True

    async def _rebuild(self, history: History, keys: list[Key], held: list[Key]) -> None:
        draft = await Draft.begin(self._store, keys)
        await write_draft(draft, history, self._progress)
        await self._restore_catalogue(whole=True)
        position = await self._catch_up_draft(draft, history.batch)
        await draft.put_to_use(history.id, position)
        self._must_rebuild, self._rebuilds = False, self._rebuilds + 1
        new_keys = [*self._synced.new_keys, *(key for key in keys if key not in held)]
        self._synced = self._synced._replace(
            rebuilt=True, impressions=History.of(self._settings).size, new_keys=new_keys
        )

    async def _catch_up_draft(self, draft: Draft, position: int) -> int:
        """With what was sent while it was written, so that workers switch to counts that lack only moments."""
        later, as_if_in_use = fold(self._settings).history, Metadata(generation=draft.names.id, keys=draft.keys)
        with suppress(Diverged):
            if can_catch_up(later, position):
                await catch_up(self._store, as_if_in_use, later, position, self._tail, self._progress)
                return later.batch
        return position

    async def _restore_catalogue(self, whole: bool) -> None:
        catalogue_table.fold_catalogue(self._settings)
        ads, users = await catalogue_table.restore(self._settings, self._store, whole)
        self._synced = self._synced._replace(ads=self._synced.ads + ads, users=self._synced.users + users)

    async def _finish(self, metadata: Metadata, history: History, position: int) -> bool:
        """Whether the store is still whole at the end."""
        write_marker(history.url, Marker(history.id, position, metadata.keys))
        await self._restore_catalogue(whole=False)
        await generations.sweep(self._store)
        keep_up(history, metadata.keys, self._progress)
        standing = await read_standing(self._store)
        return standing.position is not None and standing.position >= position
