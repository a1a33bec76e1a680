"""Changing which versions are in use. A version is checked here as a worker would check it."""

from typing import Any

from clickprior.errors import ModelError
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore, Pointer
from clickprior.settings import Settings
from clickprior.store import with_store
from clickprior.store.metadata import read_metadata


def check(settings: Settings, version: str) -> None:
    with borrowed(ModelStore(settings.model_store), version) as model:
        if metadata := with_store(settings, read_metadata):
            metadata.require(version, model.features.keys.names)


def promote(settings: Settings, version: str) -> None:
    check(settings, version)
    models = ModelStore(settings.model_store)
    try:
        pointer = models.pointer()
    except ModelError:  # promoting is how a damaged pointer is mended
        pointer = Pointer()
    models.point(pointer.promoted(version))


def rollback(settings: Settings) -> str:
    models = ModelStore(settings.model_store)
    if not (pointer := models.pointer()).earlier:
        raise ModelError("No version was live before this one, so there is nothing to roll back to.")
    check(settings, version := pointer.earlier[-1])
    models.point(pointer.promoted(version).model_copy(update={"earlier": pointer.earlier[:-1]}))
    return version


def try_out(settings: Settings, role: str, version: str | None, share: float) -> None:
    """Set the shadow or the canary, or end it with None."""
    models = ModelStore(settings.model_store)
    if version:
        check(settings, version)
        if version == models.pointer().live:
            raise ModelError(f"Version {version} is live already. Name another as the {role}.")
    changes: dict[str, Any] = {role: version, f"{role}_share": share}
    models.point(models.pointer().model_copy(update=changes))


def prune(settings: Settings, keep: int) -> list[str]:
    """Remove all but the newest `keep` versions, those in use and the rollback target."""
    models = ModelStore(settings.model_store)
    versions, removed = models.versions(), []
    for version in versions[: max(0, len(versions) - keep)]:
        pointer = models.pointer()
        if not pointer.roles(version):
            if version in pointer.earlier:
                models.point(
                    pointer.model_copy(update={"earlier": [name for name in pointer.earlier if name != version]})
                )
            models.remove(version)
            removed.append(version)
    return removed
