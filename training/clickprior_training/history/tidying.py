"""Keeping the history's files few, and removing those that nothing refers to."""

from contextlib import suppress

import polars as pl

from clickprior import files
from clickprior_training.history.attachments import Attachments
from clickprior_training.history.table import WRITER, History, Overtaken, reaching

MOST_SMALL_FILES = 100
"""Of one day, while its rows may still be clicked. A click rewrites its row's file, so those stay small."""
FILE_BYTES = 16 << 20
READERS_HOURS = 1
"""A file that has been replaced stays this long, for whoever is reading it."""


def tidy(history: History, now: float) -> None:
    if not (table := history.table):
        return
    small = history.files.filter(pl.col("size_bytes") < FILE_BYTES // 4).group_by("day")
    days = small.agg(pl.len(), is_open=(pl.col("max.closes") > now).any())
    crowded = days.filter(pl.col("len") > pl.when("is_open").then(MOST_SMALL_FILES).otherwise(3))["day"].to_list()
    with suppress(Overtaken), reaching(history.url):
        if crowded:
            table.optimize.compact([("day", "in", crowded)], FILE_BYTES, writer_properties=WRITER)
            History(history.url).synced(history)
        if table.vacuum(READERS_HOURS, enforce_retention_duration=False, full=True):
            table.vacuum(READERS_HOURS, dry_run=False, enforce_retention_duration=False, full=True)
    _sweep(history)


def data_files(history: History) -> set[str]:
    """With those of commits that failed, and of commits that will fail once the next one has been made."""
    system, root, _ = files.locate(history.table_url)
    return {path.removeprefix(f"{root}/") for path in system.find(root) if "/_delta_log/" not in path}


def remove_replaced(history: History, files_before: set[str]) -> None:
    """At once. A vacuum without any delay would also take the files that another writer is about to commit."""
    system, root, _ = files.locate(history.table_url)
    for path in files_before - set(history.files["path"]):
        with suppress(FileNotFoundError):
            system.rm_file(f"{root}/{path}")
    _sweep(history)


def _sweep(history: History) -> None:
    for name in ("pruned", "erased", "inherited", "inherited_periods"):
        Attachments(history, name).sweep()
