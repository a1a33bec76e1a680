"""Moving the tail into the history. A file goes only after its commit, and folding it twice adds nothing."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from clickprior.errors import InputError
from clickprior.events.event_log import EventLog, SealedFile
from clickprior.settings import Settings
from clickprior_training.history import matching
from clickprior_training.history.matching import TOLERANCE_SECONDS
from clickprior_training.history.settling import EVENT, settle
from clickprior_training.history.table import (
    DIVERGED,
    EVENTS,
    INHERITED,
    KEY,
    REWRITTEN,
    Edit,
    History,
    as_batch,
    patiently,
)
from clickprior_training.history.tombstones import Tombstones

BATCH_BYTES = 256 << 20
GRACE_SECONDS = 60.0
"""An impression that was received just before its id closed may not have reached the tail yet."""


class Folded(NamedTuple):
    history: History
    impressions: int = 0


def fold(settings: Settings) -> Folded:
    return patiently(partial(_fold, settings))


def _fold(settings: Settings) -> Folded:
    tail, sealed_at = EventLog(settings.event_log_url, "events"), time.time()
    sealed = tail.seal()
    folded = Folded(History.of(settings))
    waiting, events_read = pl.DataFrame(schema=EVENT), 0
    for events in _batches(_frames(tail, sealed)):
        folded, waiting = add_events(folded, pl.concat([waiting, events]))
        events_read += events.height
    waiting = waiting.filter(pl.col("closes") + GRACE_SECONDS > sealed_at)
    if waiting.height == events_read > 0 and len(sealed) == 1:
        return folded  # that file is what would be written
    return_to_tail(tail, waiting)
    tail.remove(sealed)
    return folded


def return_to_tail(tail: EventLog, clicks: pl.DataFrame) -> None:
    if clicks.height:
        tail.write([{name: value for name, value in row.items() if value is not None} for row in clicks.to_dicts()])
        tail.close()


def _frames(tail: EventLog, sealed: list[SealedFile]) -> Iterator[tuple[pl.DataFrame, int]]:
    """With the bytes that each was read from."""
    for file in sealed:
        content, start = tail.content(file), 0
        while start < len(content):
            stop = content.find(b"\n", start + BATCH_BYTES) + 1 or len(content)
            yield _parsed(content[start:stop], file, content.count(b"\n", 0, start)), stop - start
            start = stop


def _parsed(lines: bytes, file: SealedFile, lines_before: int) -> pl.DataFrame:
    try:
        events = pl.read_ndjson(lines, schema=EVENT)
        if not events.select(pl.any_horizontal(pl.col("type", "id", "timestamp", "closes").is_null()).any()).item():
            return events
    except pl.exceptions.PolarsError:
        pass
    if not (half := lines.rfind(b"\n", 0, len(lines) // 2) + 1 or lines.find(b"\n", 0, -1) + 1):
        raise InputError(f"{file.path}, line {lines_before + 1}: is damaged. Restore it, or delete the line.")
    first = _parsed(lines[:half], file, lines_before)
    return pl.concat([first, _parsed(lines[half:], file, lines_before + lines.count(b"\n", 0, half))])


def _batches(frames: Iterable[tuple[pl.DataFrame, int]]) -> Iterator[pl.DataFrame]:
    held, size = [], 0
    for frame, own_size in frames:
        held.append(frame)
        if (size := size + own_size) >= BATCH_BYTES:
            yield pl.concat(held, rechunk=True)
            held, size = [], 0
    if held:
        yield pl.concat(held, rechunk=True)


def add_events(before: Folded, events: pl.DataFrame, *, inherited: bool = False) -> tuple[Folded, pl.DataFrame]:
    """Commit them as one batch. Returns the clicks that have no impression yet, too."""
    history = before.history.created()
    batch = INHERITED if inherited else history.batch + 1
    erased = (events["received"] <= Tombstones(history).erased_at(events["user_id"])).fill_null(False)
    settled = settle(events.filter(~erased), history) if not erased.all() else None
    marks = {DIVERGED: batch} if erased.any() or (settled and settled.copies_differ) else {}
    if settled is None:
        return before._replace(history=history.commit(marks=marks)), events.clear()

    rows, replaced = _in_place_of_imported(_as_history_rows(settled.impressions, batch), history)
    if replaced.height:
        marks = {DIVERGED: batch, REWRITTEN: batch}
    if not (rows.height or settled.clicks.height or marks):
        return before._replace(history=history), settled.waiting

    def edited(old: pl.DataFrame) -> pl.DataFrame:
        clicks = settled.clicks.select(*KEY, "click_time", clicked_in=pl.lit(batch, pl.Int64))
        return old.join(replaced, on=KEY, how="anti", maintain_order="left").update(clicks, on=KEY)

    groups = pl.concat(part.select("day", "added_in") for part in (settled.clicks, replaced)).unique()
    if inherited:
        history = history.commit([], Edit(groups, edited)).inherit([rows])
    else:
        history = history.commit([rows], Edit(groups, edited), marks)
    impressions = rows.height - replaced.height
    return Folded(history, before.impressions + impressions), settled.waiting


def _as_history_rows(impressions: pl.DataFrame, batch: int) -> pl.DataFrame:
    position = pl.col("position").clip(upper_bound=2**31 - 1)
    rows = impressions.with_columns(position, time="timestamp", weight=1.0, row=pl.int_range(pl.len()))
    return as_batch(rows, EVENTS, batch)


def _in_place_of_imported(rows: pl.DataFrame, history: History) -> tuple[pl.DataFrame, pl.DataFrame]:
    """An event may come after an export that has it. It then takes that row's place, and its click."""
    nothing = pl.DataFrame(schema={"day": pl.String, "added_in": pl.Int64, "row": pl.Int64})
    if rows.is_empty():
        return rows, nothing
    first, last = rows["time"][0] - TOLERANCE_SECONDS, rows["time"][-1] + TOLERANCE_SECONDS
    during = pl.col("time").is_between(first, last) & pl.col("id").is_null() & (pl.col("added_in") > 0)
    imported = history.rows().filter(during).collect().sort("time", *KEY)
    if imported.is_empty():
        return rows, nothing
    found = matching.pairs(rows, imported, np.ones(imported.height, bool))
    span = imported["time"][0] - TOLERANCE_SECONDS, imported["time"][-1] + TOLERANCE_SECONDS
    if not matching.is_same_traffic(len(found.new), int(rows["time"].is_between(*span).sum()), imported.height):
        return rows, nothing
    replaced = imported[found.old]
    twins = rows[found.new].with_columns(pl.col("click_time").fill_null(replaced["click_time"]))
    twins = twins.select(
        "row",
        *(matching.completed(twins[name], replaced[name]).alias(name) for name in matching.OBJECTS),
        click_time=pl.when(pl.col("click_time").is_not_null()).then(pl.max_horizontal("click_time", "time")),
        clicked_in=pl.when(pl.col("click_time").is_not_null()).then("added_in"),
    )
    return rows.update(twins, on="row"), replaced.select(*nothing.columns)
