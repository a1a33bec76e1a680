"""Bringing the history up to date: with the tail, and with a config's log."""

from typing import NamedTuple

from clickprior.errors import InputError
from clickprior.events.event_log import EventLog
from clickprior.settings import Settings
from clickprior_training.config import Config
from clickprior_training.history import catalogue_table
from clickprior_training.history.folding import fold
from clickprior_training.history.importing import Imported, fingerprint, import_log
from clickprior_training.history.overlaps import Choice
from clickprior_training.history.table import History
from clickprior_training.progress import Progress, quiet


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
    folded = fold(settings)
    catalogue_table.fold_catalogue(settings)
    if not (config and config.log) or (missing_ok and _is_gone(config)):
        return Updated(folded.history, folded.impressions, None)
    imported = import_log(settings, config, progress, overlap)
    return Updated(History.of(settings), folded.impressions, imported)


def _is_gone(config: Config) -> bool:
    try:
        fingerprint(config)
    except InputError:
        return True
    return False
