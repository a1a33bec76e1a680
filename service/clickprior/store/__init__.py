"""Redis or an embedded SQLite file, and how counts, totals and the catalogue are laid out in them.

May import: `attributes`, `counts`, `redis`.
"""

import asyncio
from collections.abc import Awaitable, Callable

from clickprior.settings import Settings
from clickprior.store.base import Store


def open_store(settings: Settings) -> Store:
    """Nothing connects until the store is used."""
    if settings.redis_url:
        from clickprior.store.redis import RedisStore

        return RedisStore(settings.redis_url, settings.namespace)
    from clickprior.store.sqlite import SqliteStore

    return SqliteStore(settings.own_data_dir / "counts.sqlite")


def with_store[Result](settings: Settings, work: Callable[[Store], Awaitable[Result]]) -> Result:
    """Do one piece of work on the store, from code that has no event loop."""

    async def run() -> Result:
        store = open_store(settings)
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(run())
