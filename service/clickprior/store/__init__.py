"""Where counts live: Redis, or an embedded SQLite file. A store holds bytes and does no arithmetic."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from clickprior.settings import Settings
from clickprior.store.base import Store

Result = TypeVar("Result")


def open_store(settings: Settings) -> Store:
    """Nothing connects until the store is used."""
    if settings.redis_url:
        from clickprior.store.redis import RedisStore

        return RedisStore(settings.redis_url)
    from clickprior.store.sqlite import SqliteStore

    return SqliteStore(settings.data_dir / "counts.sqlite")


def with_store(settings: Settings, work: Callable[[Store], Awaitable[Result]]) -> Result:
    """Do one piece of work on the store, from code that has no event loop."""

    async def run() -> Result:
        store = open_store(settings)
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(run())
