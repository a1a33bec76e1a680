"""Bringing the history up to the tail and a config's log, and then the store up to the history."""

import time
from typing import NamedTuple

from clickprior.counts.keys import Key
from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings
from clickprior.store import with_store
from clickprior.store.metadata import read_standing
from clickprior_training.config import Config
from clickprior_training.history.importing import Imported
from clickprior_training.history.overlaps import Choice
from clickprior_training.history.syncing import Synced, sync_store
from clickprior_training.history.table import History
from clickprior_training.history.tidying import tidy
from clickprior_training.history.updating import update
from clickprior_training.history.wanted_keys import waiting_keys, wanted_keys
from clickprior_training.keys.choosing import with_chosen_keys
from clickprior_training.logs.lag import drop_lagging_tail
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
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
    keys = wanted_keys(settings, _keys_of(config, settings, updated.imported, progress) if config else [])
    return Backfilled(updated.imported, updated.impressions, sync_store(settings, keys, progress, rebuild))


def _keys_of(config: Config, settings: Settings, imported: Imported | None, progress: Progress) -> list[Key]:
    """If it names none: those that training has chosen, or before the first version, those that it will choose."""
    if not config.chooses_keys:
        return config.keys
    if config.log is None or ModelStore(settings.model_store).pointer().live:
        return waiting_keys(settings, config)
    if not (imported and imported.new_rows) and with_store(settings, read_standing).position is not None:
        return []  # the store has them from an earlier run
    reader = LogReader(config)
    log = SortedLog(reader, progress)
    drop_lagging_tail(log)
    return with_chosen_keys(reader.config, log).keys
