"""Carrying an earlier release's data into the history. Each step may be repeated, so a kill loses nothing."""

import math
from contextlib import suppress

from clickprior.errors import InputError
from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings
from clickprior.store import with_store
from clickprior_training.backfill import backfill
from clickprior_training.config import parse_config
from clickprior_training.history.inheriting import import_inherited
from clickprior_training.history.staging import StagedLog
from clickprior_training.history.table import History
from clickprior_training.history.tombstones import Tombstones
from clickprior_training.migration import store as old_store
from clickprior_training.migration.event_log import migrate_event_log
from clickprior_training.progress import Progress, quiet


def migrate(settings: Settings, progress: Progress = quiet) -> bool:
    """Whether there was anything old. Models need no change: each format is read as it is."""
    if ledger := with_store(settings, old_store.read_ledger):
        with_store(settings, lambda store: old_store.inherit(store, ledger, settings))
    had_events = migrate_event_log(settings)
    if ledger:
        _keep_live_log(settings, progress)
        with_store(settings, old_store.empty)
    if History.of(settings).table:
        backfill(None, settings, progress)
    return bool(ledger or had_events)


def _keep_live_log(settings: Settings, progress: Progress) -> None:
    """The rows that the old store had counted, for retraining. If they cannot be had, a backfill may bring them."""
    models, history = ModelStore(settings.model_store), History.of(settings)
    if live := models.pointer().live:
        with suppress(InputError):
            log = StagedLog(parse_config(models.manifest(live).config), Tombstones(history), -math.inf, progress)
            if log.size:
                import_inherited(log, history, f"log-{live}", None)
