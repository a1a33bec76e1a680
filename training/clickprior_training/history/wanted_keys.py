"""The keys that a store has to count, whatever it has counted so far."""

from collections.abc import Sequence

from clickprior.counts.keys import Key, with_builtins
from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings


def wanted_keys(settings: Settings, more: Sequence[Key] = ()) -> list[Key]:
    """Those of the versions in use and of the rollback target, and `more`."""
    models = ModelStore(settings.model_store)
    pointer = models.pointer()
    in_use = [models.manifest(version) for version in models.versions() if pointer.roles(version)]
    return with_builtins([*(key for manifest in in_use for key in manifest.features.keys), *more])
