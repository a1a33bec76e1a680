"""Which namespace may change a model store. Any may read it."""

from contextlib import suppress

from clickprior import files
from clickprior.errors import InputError
from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings

OWNER = "namespace"
"""A file with the owner's name. Versions without one belong to the default namespace."""


def other_owner(settings: Settings) -> str | None:
    """In words, if the model store is another namespace's."""
    system, root, _ = files.locate(settings.model_store)
    with suppress(FileNotFoundError):
        if owner := system.cat_file(f"{root}/{OWNER}").decode(errors="replace").strip():
            return None if owner == settings.namespace else f"the namespace {owner!r}"
    if settings.namespace and ModelStore(settings.model_store).versions():
        return "the default namespace"
    return None


def claim(settings: Settings) -> None:
    """Comes before anything that publishes, promotes or deletes a version. An unused store becomes this namespace's."""
    if owner := other_owner(settings):
        raise InputError(
            f"{settings.model_store} holds the models of {owner}, and no other may change them. "
            "Check --namespace, or give this deployment a --model-store of its own."
        )
    system, root, local = files.locate(settings.model_store)
    if settings.namespace and not system.exists(f"{root}/{OWNER}"):
        if local:
            system.makedirs(root, exist_ok=True)
        system.pipe_file(f"{root}/{OWNER}", f"{settings.namespace}\n".encode())
