"""Dropping old rows. What stays of one is its times and the cells that it counts in, so the counts stay exact."""

import math
import time
from functools import partial
from typing import NamedTuple

import polars as pl

from clickprior.counts.keys import Key
from clickprior.settings import Settings
from clickprior.store import with_store
from clickprior.store.metadata import read_metadata
from clickprior_training.history import tidying
from clickprior_training.history.syncing import sync_store
from clickprior_training.history.table import PRUNED_BEFORE, Edit, History, patiently
from clickprior_training.history.tallies import Pruned, columns_for, with_cells
from clickprior_training.history.updating import update
from clickprior_training.history.wanted_keys import wanted_keys
from clickprior_training.progress import Progress, quiet


class Dropped(NamedTuple):
    rows: int
    before: float
    still_open: int


def prune(settings: Settings, keep_seconds: float, progress: Progress = quiet) -> Dropped:
    """The period that is kept ends with the newest row, so that a history which has stood still is not emptied."""
    update(settings, None, progress)
    sync_store(settings, keys := wanted_keys(settings), progress)
    metadata = with_store(settings, read_metadata)
    return patiently(partial(_prune, settings, keep_seconds, metadata.keys if metadata else keys))


def _prune(settings: Settings, keep_seconds: float, keys: list[Key]) -> Dropped:
    history, now = History.of(settings), time.time()
    newest = history.files.select(pl.max("max.time")).item() or now
    before = math.floor(min(now, newest) - keep_seconds)
    old = (pl.col("time") < before) & (pl.col("closes") < now).fill_null(True)  # an open id may yet be clicked
    pruned, groups, size = Pruned(history), [], 0
    marks: dict[str, int] = {}
    for rows in history.in_time_order(old, [*columns_for(keys), "day"], pl.col("min.time") < before):
        marks |= pruned.add(with_cells(rows, keys))
        groups.append(rows.select("day", "added_in").unique())
        size += rows.height
    if size:
        marks[PRUNED_BEFORE] = max(before, history.mark(PRUNED_BEFORE) or 0)
        files_before = tidying.data_files(history)
        history = history.commit([], Edit(pl.concat(groups).unique(), lambda rows: rows.filter(~old)), marks)
        tidying.remove_replaced(history, files_before)
    still_open = history.rows().filter(pl.col("time") < before).select(pl.len()).collect().item()
    return Dropped(size, before, still_open)
