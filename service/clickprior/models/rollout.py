"""Which versions a worker uses. It follows the pointer, and switches only to a version that is ready."""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from clickprior.attributes.values import as_user_id, token
from clickprior.errors import ClickpriorError, Unavailable
from clickprior.models.loader import Loader
from clickprior.models.model import Model
from clickprior.models.pointer import Pointer
from clickprior.store.base import Store
from clickprior.store.metadata import amend

logger = logging.getLogger("clickprior")
POLL_SECONDS = 0.25
RETRY_SECONDS = 1.0
POINTER_SECONDS = 5.0


@dataclass(frozen=True)
class ActiveVersions:
    """Replaced whole, so a request that has taken one never sees a mixture."""

    live: Model | None = None
    canary: Model | None = None
    shadow: Model | None = None
    pointer: Pointer = field(default_factory=Pointer)

    @property
    def models(self) -> dict[str, Model]:
        return {role: model for role in ("live", "canary", "shadow") if (model := getattr(self, role))}

    def for_user(self, user_id: object) -> Model:
        """A user stays with the canary as its share grows. Requests without a user get the live version."""
        if self.live is None:
            raise Unavailable("No model is live yet. GET /model says why.")
        if (
            self.canary
            and (text := as_user_id(user_id))
            and token(text, token(self.canary.version)) < self.pointer.canary_share * 2**64
        ):
            return self.canary
        return self.live


def _give_way() -> None:
    """Let requests have the processor before this thread. Only on Linux has each thread its own priority."""
    if sys.platform == "linux":
        os.nice(10)


class Rollout:
    def __init__(
        self,
        loader: Loader,
        store: Store,
        warm: Callable[[Model, Model], Awaitable[None]],
        on_update: Callable[[ActiveVersions], None],
    ) -> None:
        """`warm` readies a new version to take over from the live one. `on_update` is told which are in use."""
        self._loader, self._store, self._warm, self._on_update = loader, store, warm, on_update
        self.active = ActiveVersions()
        self.refused: dict[str, str] = {}
        self._retry_at: dict[str, float] = {}
        self._reading: asyncio.Task[Pointer] | None = None
        self._loading = ThreadPoolExecutor(1, "clickprior-loader", _give_way)

    async def _quietly[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._loading, work, *arguments)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self.update()
            except Exception:  # whatever it was, the worker must go on following
                logger.exception("The model store could not be read.")
                await asyncio.sleep(5 * RETRY_SECONDS)

    async def update(self) -> None:
        old, damaged = self.active, False
        try:
            pointer = await self._read_pointer()
        except ClickpriorError as error:
            pointer, damaged = old.pointer, True
            self._refuse("pointer", error)
        named = [pointer.live, pointer.canary, pointer.shadow]
        self.refused = {
            name: why for name, why in self.refused.items() if name in named or (damaged and name == "pointer")
        }
        self._retry_at = {name: at for name, at in self._retry_at.items() if name in self.refused}
        live, canary, shadow = [await self._ready(version) for version in named]
        live = live or old.live or (await self._fall_back(pointer) if pointer.live or damaged else None)
        self.active = ActiveVersions(live, canary, shadow, pointer)
        self._on_update(self.active)
        if live and live is not old.live:
            logger.info("Serving version %s.", live.version)
            await self._quietly(self._loader.remember, live)
        if self.active.models != old.models:
            await self._quietly(self._loader.tidy, list(self.active.models.values()))

    async def _read_pointer(self) -> Pointer:
        """A read that hangs is left to end by itself, and is waited for again the next time."""
        self._reading = self._reading or asyncio.create_task(asyncio.to_thread(self._loader.store.pointer))
        if not (await asyncio.wait([self._reading], timeout=POINTER_SECONDS))[0]:
            raise Unavailable(f"{self._loader.store.url} does not answer.")
        read, self._reading = self._reading, None
        return read.result()

    async def _ready(self, version: str | None) -> Model | None:
        for model in self.active.models.values():
            if model.version == version:
                return model
        if version is None or time.monotonic() < self._retry_at.get(version, 0):
            return None
        started = time.monotonic()
        try:
            manifest = await asyncio.to_thread(self._loader.store.manifest, version)
            try:
                (await amend(self._store, manifest.features.keys)).require(version, manifest.features.keys)
            except Unavailable:
                counted = {key for model in self.active.models.values() for key in model.features.keys.names}
                if counted and not counted.issuperset(manifest.features.keys):
                    raise
            model = await self._quietly(self._loader.load, version)
        except ClickpriorError as error:
            self._refuse(version, error)
            self._retry_at[version] = time.monotonic() + max(RETRY_SECONDS, 10 * (time.monotonic() - started))
            return None
        self.refused.pop(version, None)
        if self.active.live:
            await self._warm(model, self.active.live)
        return model

    async def _fall_back(self, pointer: Pointer) -> Model | None:
        """At start, with a pointer that leads nowhere: what served here last, or what was live before."""
        with suppress(ClickpriorError):
            return await asyncio.to_thread(self._loader.last_good)
        for version in reversed(pointer.earlier):
            if model := await self._ready(version):
                return model
        return None

    def _refuse(self, name: str, error: ClickpriorError) -> None:
        if self.refused.get(name) != str(error):
            logger.error("%s", error)
        self.refused[name] = str(error)
