"""The keys that a store has to count, whatever it has counted so far."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from clickprior.counts.keys import Key, with_builtins
from clickprior.errors import ModelError
from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings
from clickprior_training.config import Config


def wanted_keys(settings: Settings, more: Sequence[Key] = ()) -> list[Key]:
    """Those of the versions in use and of the rollback target, and `more`."""
    models = ModelStore(settings.model_store)
    pointer = models.pointer()
    in_use = [models.manifest(version) for version in models.versions() if pointer.roles(version)]
    return with_builtins([*(key for manifest in in_use for key in manifest.features.keys), *more])


def waiting_keys(settings: Settings, config: Config) -> list[Key]:
    """Those of the versions with these fields that are newer than the live one, and so may be promoted next."""
    models = ModelStore(settings.model_store)
    live, keys = models.pointer().live, list[Key]()
    for version in takewhile(lambda version: version != live, reversed(models.versions())):
        with suppress(ModelError):  # a damaged version cannot be promoted
            features = models.manifest(version).features
            keys += features.keys if features.fields == config.sized_like(features.fields).fields else []
    return keys
