"""Bringing the history up to the tail and a config's log, and then the store up to the history."""

import time
from typing import NamedTuple

from clickprior.settings import Settings
from clickprior_training.config import Config
from clickprior_training.history.importing import Imported
from clickprior_training.history.overlaps import Choice
from clickprior_training.history.syncing import Synced, sync_store
from clickprior_training.history.table import History
from clickprior_training.history.tidying import tidy
from clickprior_training.history.updating import update
from clickprior_training.history.wanted_keys import wanted_keys
from clickprior_training.progress import Progress, quiet


class Backfilled(NamedTuple):
    imported: Imported | None
    folded_impressions: int
    synced: Synced


def backfill(
    config: Config | None,
    settings: Settings,
    progress: Progress = quiet,
    overlap: Choice | None = None,
    rebuild: bool = False,
) -> Backfilled:
    updated = update(settings, config, progress, overlap)
    tidy(History.of(settings), time.time())
    keys = wanted_keys(settings, config.keys if config else [])
    return Backfilled(updated.imported, updated.impressions, sync_store(settings, keys, progress, rebuild))
