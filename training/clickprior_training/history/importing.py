"""Adding a config's log to the history: its new rows, and the clicks and attributes that known rows lack."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import polars as pl
from xxhash import xxh3_64_hexdigest

from clickprior.schemas import in_utc
from clickprior.settings import Settings
from clickprior.store.catalogue import ADS, USERS
from clickprior_training.config import Config
from clickprior_training.history import catalogue_table
from clickprior_training.history.inheriting import import_inherited
from clickprior_training.history.matching import OBJECTS, TOLERANCE_SECONDS
from clickprior_training.history.overlaps import Choice, overlap_of
from clickprior_training.history.staging import StagedLog
from clickprior_training.history.table import (
    DIVERGED,
    KEY,
    PRUNED_BEFORE,
    REWRITTEN,
    Edit,
    History,
    as_batch,
    patiently,
)
from clickprior_training.history.tombstones import Tombstones
from clickprior_training.logs.files import find_files, version_of
from clickprior_training.logs.source import log_paths
from clickprior_training.progress import Progress

logger = logging.getLogger("clickprior")


class Imported(NamedTuple):
    new_rows: int
    known_rows: int
    late_clicks: int = 0  # on known rows
    restated_rows: int = 0  # of an aggregated log


def fingerprint(config: Config) -> str:
    """Of the files and of how they are read. Raises `InputError` if one is gone."""
    assert config.log
    tables = [party.table for party in (config.user, config.ad) if party.table]
    paths = [*log_paths(config.log), *find_files(tables)]
    # A version's own config has the sizes of the vectors, which the one that it was given may lack.
    groups = [(group.model_dump_json(exclude={"vectors"}), list(group.vectors)) for group in config.groups.values()]
    reading = [config.log.model_dump_json(), *groups]
    return xxh3_64_hexdigest(repr([reading, *paths, *map(version_of, paths)]).encode())


def import_log(settings: Settings, config: Config, progress: Progress, choice: Choice | None = None) -> Imported:
    """Files that have not changed since their import are not read again."""
    source = f"log-{fingerprint(config)}"
    history = History.of(settings).created()
    if (size := history.mark(source)) is not None:
        return Imported(0, size)
    erased = Tombstones(history)
    start = (history.mark(PRUNED_BEFORE) or -math.inf) + TOLERANCE_SECONDS  # a row so near may be a pruned event
    log = StagedLog(config, erased, start, progress)
    if log.too_old:
        logger.warning("%s rows are left out: the history is pruned up to %s.", f"{log.too_old:,}", in_utc(start))

    def commit() -> Imported:
        current = History.of(settings)
        if any(current.mark(name) != history.mark(name) for name in (Tombstones.MARK, PRUNED_BEFORE)):
            return import_log(settings, config, progress, choice)
        if log.size:
            current = import_inherited(log, current, source, choice)
        return _commit(log, current, source, choice, progress, lambda: _add_to_catalogue(settings, config, log, erased))

    return patiently(commit)


def _add_to_catalogue(settings: Settings, config: Config, log: StagedLog, erased: Tombstones) -> None:
    now = time.time()
    catalogue_table.add_facts(settings, ADS, log.ads.facts(now), config.ad)
    users = log.users.facts(now)
    catalogue_table.add_facts(settings, USERS, users.filter(erased.erased_at(users["id"]).is_null()), config.user)


def _commit(
    log: StagedLog, history: History, source: str, choice: Choice | None, progress: Progress, first: Callable[[], None]
) -> Imported:
    """`first` is done once the log is known to be welcome, and before it is marked as imported."""
    batch, marks = history.batch + 1, {source: log.read}
    if not log.size:
        first()
        history.commit(marks=marks)
        return Imported(0, log.read)
    overlap = overlap_of(log, history, choice)
    first()
    changes = overlap.twins.filter(pl.any_horizontal(pl.col("click_time", "weight", *OBJECTS).is_not_null()))
    changes = changes.with_columns(clicked_in=pl.when(pl.col("click_time").is_not_null()).then(pl.lit(batch, pl.Int64)))
    unmatched = log.rows().join(overlap.twins, left_on="row", right_on="new_row", how="anti")
    new_rows = unmatched.filter(~overlap.skipped).select(pl.len()).collect().item()
    late_clicks = changes.select(pl.col("click_time").count()).collect().item()
    groups = changes.select("day", "added_in").unique().collect()
    if new_rows or groups.height:
        marks[DIVERGED] = batch
    if groups.height:
        marks[REWRITTEN] = batch

    def edited(old: pl.DataFrame) -> pl.DataFrame:
        own = changes.filter(pl.col("day").is_between(pl.lit(old["day"][0]), pl.lit(old["day"][-1])))
        return old.update(own.select(*KEY, "click_time", "clicked_in", "weight", *OBJECTS).collect(), on=KEY)

    def added() -> Iterator[pl.DataFrame]:
        for rows in log.slices() if new_rows else []:
            known = overlap.twins.filter(pl.col("new_time").is_between(rows["time"][0], rows["time"][-1]))
            rows = rows.join(known.select(row="new_row").collect(), on="row", how="anti", maintain_order="left")
            yield as_batch(rows.filter(~overlap.skipped), source, batch)
            advance(rows.height)

    with progress("Importing", None) as advance:
        history.commit(added(), Edit(groups, edited), marks)
    restated_rows = changes.select(pl.col("weight").count()).collect().item() if log.is_aggregated else 0
    return Imported(new_rows, log.read - new_rows, late_clicks, restated_rows)
