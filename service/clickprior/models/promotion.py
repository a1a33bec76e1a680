"""Changing which versions are in use. A version is checked here as a worker would check it."""

import time
from typing import Literal

from clickprior.errors import ModelError
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior.models.pointer import DEFAULT_SHARES, Pointer
from clickprior.schemas import Hold, TrialRole
from clickprior.settings import Settings
from clickprior.store import with_store
from clickprior.store.metadata import read_metadata


class _Declined(Exception):
    """Leaves a swap without changing the pointer."""


def check(settings: Settings, version: str) -> None:
    with borrowed(ModelStore(settings.model_store), version) as model:
        if metadata := with_store(settings, read_metadata):
            metadata.require(version, model.features.keys.names)


def promote(settings: Settings, version: str) -> None:
    """By hand, so it ends a hold. It is also how a damaged pointer is mended."""
    check(settings, version)
    ModelStore(settings.model_store).change(lambda pointer: _resumed(pointer).promoted(version), mend=True)


def release(
    settings: Settings, version: str, to: Literal["live", "canary", "shadow"], expected_live: str | None
) -> str | None:
    """The automatic way in. After a rollback, or if another version has gone live, it only returns the reason."""

    def edit(pointer: Pointer) -> Pointer:
        if pointer.hold and to != "shadow":  # which answers nobody
            raise _Declined(pointer.hold.in_words())
        if pointer.live != expected_live:
            raise _Declined(f"The live version changed from {expected_live or 'none'} to {pointer.live} meanwhile.")
        if to == "live":
            return pointer.promoted(version)
        share = getattr(pointer, f"{to}_share") if getattr(pointer, to) else DEFAULT_SHARES[to]
        return pointer.trying(to, version, share)

    check(settings, version)
    try:
        ModelStore(settings.model_store).change(edit)
    except _Declined as reason:
        return str(reason)
    return None


def rollback(settings: Settings) -> str:
    """Also holds automatic promotion."""
    models = ModelStore(settings.model_store)
    seen = models.pointer()
    live, target = seen.live, seen.rollback_target
    if live is None or target is None:
        raise ModelError("No version was live before this one, so there is nothing to roll back to.")

    def edit(pointer: Pointer) -> Pointer:
        if (pointer.live, pointer.rollback_target) != (live, target):
            raise ModelError(
                f"Another command made {pointer.live} live meanwhile, so nothing was rolled back. "
                "See `clickprior models list`."
            )
        hold = Hold(since=time.time(), version=live)
        return pointer.promoted(target).model_copy(update={"earlier": pointer.earlier[:-1], "hold": hold})

    check(settings, target)
    models.change(edit)
    return target


def resume(settings: Settings) -> bool:
    """End the hold. Returns whether there was one."""
    models = ModelStore(settings.model_store)
    held = models.pointer().hold is not None
    if held:
        models.change(_resumed)
    return held


def _resumed(pointer: Pointer) -> Pointer:
    return pointer.model_copy(update={"hold": None})


def try_out(settings: Settings, role: TrialRole, version: str | None, share: float) -> None:
    """Set the shadow or the canary, or end it with None."""

    def edit(pointer: Pointer) -> Pointer:
        if version and version == pointer.live:
            raise ModelError(f"Version {version} is live already. Name another as the {role}.")
        return pointer.trying(role, version, share)

    if version:
        check(settings, version)
    ModelStore(settings.model_store).change(edit)


def prune(settings: Settings, keep: int) -> list[str]:
    """Remove all but the newest `keep` versions, those in use and the rollback target."""
    models = ModelStore(settings.model_store)
    versions = models.versions()
    return [version for version in versions[: max(0, len(versions) - keep)] if _remove_if_unused(models, version)]


def _remove_if_unused(models: ModelStore, version: str) -> bool:
    def forget(pointer: Pointer) -> Pointer:
        if pointer.roles(version):
            return pointer
        return pointer.model_copy(update={"earlier": [name for name in pointer.earlier if name != version]})

    unused = not models.change(forget).roles(version)
    if unused:
        models.remove(version)
    return unused
