"""Logs that a store of format 1 had counted. Their counts are in the inherited snapshot, so their rows add none."""

import polars as pl
from msgspec import json

from clickprior_training.history.attachments import Attachments
from clickprior_training.history.overlaps import Choice, Period, ambiguous, during, imported_periods, overlap_of
from clickprior_training.history.staging import StagedLog
from clickprior_training.history.table import EVENTS, INHERITED, PRUNED_BEFORE, History, as_batch
from clickprior_training.history.tombstones import Tombstones


class CountedPeriods(Attachments):
    def __init__(self, history: History) -> None:
        super().__init__(history, "inherited_periods")

    def read(self) -> list[Period]:
        found = []
        for name in self.live():
            with self.open(name) as file:
                found += json.decode(file.read(), type=list[Period])
        return found

    def add(self, periods: list[Period]) -> dict[str, int]:
        return self.attach("json", memoryview(json.encode(periods)))


def import_inherited(log: StagedLog, history: History, source: str, choice: Choice | None) -> History:
    """Add those rows of the log that the old store had counted, and that no import has brought since."""
    periods = CountedPeriods(history).read()
    if not periods or choice == "add":
        return history
    unclaimed = ~during(imported_periods(history))
    is_whole = not (history.mark(Tombstones.MARK) or history.mark(PRUNED_BEFORE))
    counted = [_rows_of(period, log, unclaimed, strict=is_whole and choice is None) for period in periods]
    wanted = unclaimed & pl.any_horizontal(counted)
    if log.rows().filter(wanted).head(1).collect().is_empty():
        return history
    of_events = overlap_of(log, history, "add").twins.filter(source=EVENTS).select(row="new_row").collect()
    rows = (part.filter(wanted).join(of_events, on="row", how="anti", maintain_order="left") for part in log.slices())
    return history.inherit(as_batch(part, source, INHERITED) for part in rows)


def _rows_of(period: Period, log: StagedLog, unclaimed: pl.Expr, strict: bool) -> pl.Expr:
    """A log that has grown may have more rows at the period's last moment than were counted."""
    before_last = (pl.col("time") >= period.first) & (pl.col("time") < period.last)
    left = period.rows - log.rows().filter(before_last).select(pl.len()).collect().item()
    last_rows = log.rows().filter(time=period.last).select("row").collect()["row"].sort()
    inside = log.rows().filter(unclaimed, during([period], "none")).head(1).collect().height
    if strict and inside and not 0 < left <= len(last_rows):
        raise ambiguous(period)
    return before_last | pl.col("row").is_in(last_rows.head(max(left, 0)).implode())
