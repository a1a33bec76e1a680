"""Bringing the history up to date: with the tail, and with a config's log."""

import logging
from contextlib import suppress
from typing import NamedTuple

from clickprior import files
from clickprior.errors import InputError, Unavailable
from clickprior.settings import Settings
from clickprior.store import with_store
from clickprior.store.metadata import read_metadata
from clickprior_training.config import Config
from clickprior_training.history import catalogue_table
from clickprior_training.history.folding import fold
from clickprior_training.history.importing import Imported, fingerprint, import_log
from clickprior_training.history.overlaps import Choice
from clickprior_training.history.table import History
from clickprior_training.progress import Progress, quiet

logger = logging.getLogger("clickprior")


class Updated(NamedTuple):
    history: History
    impressions: int  # from the tail
    imported: Imported | None


def update(
    settings: Settings,
    config: Config | None,
    progress: Progress = quiet,
    overlap: Choice | None = None,
    missing_ok: bool = False,
) -> Updated:
    """The tail comes first, so that a log which repeats it is known to. With `missing_ok`, the log may be gone."""
    _refuse_unmigrated(settings)
    folded = fold(settings)
    catalogue_table.fold_catalogue(settings)
    if not (config and config.log) or (missing_ok and _is_gone(config, folded.history)):
        return Updated(folded.history, folded.impressions, None)
    imported = import_log(settings, config, progress, overlap)
    return Updated(History.of(settings), folded.impressions, imported)


def _refuse_unmigrated(settings: Settings) -> None:
    """A history that was begun without an old store's counts could not take them in later."""
    with suppress(Unavailable):
        with_store(settings, read_metadata)
    system, root, _ = files.locate(settings.event_log_url)
    if any(system.exists(f"{root}/{topic}/v1") for topic in ("events", "ads")):
        raise InputError("The event log is an earlier release's. Stop the old service, and run `clickprior migrate`.")


def _is_gone(config: Config, history: History) -> bool:
    try:
        fingerprint(config)
    except InputError as error:
        if not history.size:
            raise
        logger.info("%s Going on with the %s rows of the history.", error, f"{history.size:,}")
        return True
    return False
