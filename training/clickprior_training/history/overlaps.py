"""Which rows of a log the history has already, and what to do where that cannot be told."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import polars as pl

from clickprior.arrays import Array
from clickprior.errors import InputError
from clickprior.schemas import in_utc
from clickprior_training.history import matching
from clickprior_training.history.matching import OBJECTS, TOLERANCE_SECONDS
from clickprior_training.history.staging import StagedLog
from clickprior_training.history.table import EVENTS, KEY, ORDER, History

Choice = Literal["skip", "add"]
SAME_EXPORT = 0.9
"""Two logs for one period are the same traffic if this share of the smaller one's rows is in the other."""


class Period(NamedTuple):
    first: float
    last: float
    rows: int


def during(periods: Iterable[Period], closed: Literal["both", "none"] = "both") -> pl.Expr:
    return pl.any_horizontal(False, *(pl.col("time").is_between(own.first, own.last, closed) for own in periods))


def imported_periods(history: History) -> list[Period]:
    imported = history.rows().filter(pl.col("source") != EVENTS).group_by("source")
    found = imported.agg(first=pl.min("time"), last=pl.max("time"), rows=pl.len()).drop("source").collect()
    return sorted(map(Period._make, found.rows()))


def ambiguous(period: Period) -> InputError:
    first, last = in_utc(period.first), in_utc(period.last)
    return InputError(
        f"The history has {period.rows:,} rows from {first} to {last}, and this log has other rows "
        "for that period. Pass --overlap skip if it is the same traffic, or --overlap add if not."
    )


@dataclass
class Overlap:
    twins: pl.LazyFrame  # each pair: the log's `new_row`, the history's key and `day`, and what the log changes
    skipped: pl.Expr  # of the log's other rows


def overlap_of(log: StagedLog, history: History, choice: Choice | None) -> Overlap:
    for number, found in enumerate(_twins(log, history)):
        found.write_parquet(log.scratch / f"twins-{number}.parquet")
    twins = pl.scan_parquet(sorted(log.scratch.glob("twins-*.parquet")))
    first, last = log.rows().select(first=pl.min("time"), last=pl.max("time")).collect().row(0)
    old = history.rows().filter(pl.col("time").is_between(first - TOLERANCE_SECONDS, last + TOLERANCE_SECONDS))
    from_event = pl.col("source") == EVENTS
    if log.is_aggregated and choice != "add" and (live := _period_of(old.filter(from_event))).rows:
        if choice is None:  # a count of impressions does not say which of them the service was sent
            raise ambiguous(live)
        return Overlap(twins.filter(~from_event), during([live]))

    if not _repeats_events(log, old.filter(from_event), twins.filter(from_event)):
        twins = twins.filter(pl.col("exact") | ~from_event)
    periods = [own for own in imported_periods(history) if own.first <= last and own.last >= first]
    new = log.rows().join(twins.filter(from_event), left_on="row", right_on="new_row", how="anti")
    smaller = min(_size(new.filter(during(periods))), _size(old.filter(~from_event, during([Period(first, last, 0)]))))
    if _size(twins.filter(~from_event, pl.col("new_row").is_not_null())) >= SAME_EXPORT * smaller and (
        smaller or not periods
    ):
        return Overlap(twins, pl.lit(False))
    if choice == "skip":
        return Overlap(twins, during(periods))
    for period in periods if choice is None else []:
        if _size(new.filter(during([period], "both" if log.is_aggregated else "none"))):
            raise ambiguous(period)
    return Overlap(twins.filter(from_event), pl.lit(False))


def _size(rows: pl.LazyFrame) -> int:
    return rows.select(pl.len()).collect().item()  # type: ignore[no-any-return]


def _period_of(rows: pl.LazyFrame) -> Period:
    return Period(*rows.select(first=pl.min("time"), last=pl.max("time"), size=pl.len()).collect().row(0))


def _repeats_events(log: StagedLog, events: pl.LazyFrame, twins: pl.LazyFrame) -> bool:
    first, last, size = _period_of(events)
    if not size:
        return False
    meanwhile = log.rows().filter(pl.col("time").is_between(first - TOLERANCE_SECONDS, last + TOLERANCE_SECONDS))
    return matching.is_same_traffic(_size(twins), _size(meanwhile), size)


def _by_all_attributes(rows: pl.DataFrame) -> pl.DataFrame:
    """Aggregated rows of one ad and one time differ only in those, and the outcomes of one row never pair off."""
    parts = pl.col("ad_id", "position", *OBJECTS), pl.col("click_time").is_null()
    return rows.with_columns(ad_id=pl.concat_str(*parts, separator="\0", ignore_nulls=True))


def _withdrawn(new: pl.DataFrame, old: pl.DataFrame, paired: Array) -> pl.DataFrame:
    """A report is the whole truth about each time, user and ad that it has. Other imported rows of those are gone."""
    rest = old.filter(~pl.int_range(pl.len()).is_in(paired), pl.col("source") != EVENTS, pl.col("weight") > 0)
    return rest.join(new, on=["time", "user_id", "ad_id"], how="semi", nulls_equal=True)


def _twins(log: StagedLog, history: History) -> Iterator[pl.DataFrame]:
    """A slice at a time. Its margins reach into its neighbours', so the rows that those took are left out."""
    taken = pl.DataFrame(schema=dict.fromkeys([*KEY, "time"], pl.Int64) | {"time": pl.Float64})
    for new in log.slices():
        first, last = new["time"][0] - TOLERANCE_SECONDS, new["time"][-1] + TOLERANCE_SECONDS
        near = history.rows().filter(pl.col("time").is_between(first, last))
        old = near.select(*matching.ALIKE, *OBJECTS, *KEY, "id", "source", "day", "weight", "position").collect()
        old = old.join(taken, on=KEY, how="anti").sort(*ORDER)
        new_alike, old_alike = map(_by_all_attributes, (new, old)) if log.is_aggregated else (new, old)
        found = matching.pairs(
            new_alike, old_alike, (old["id"].is_not_null() | old["user_id"].is_not_null()).to_numpy()
        )
        withdrawn = _withdrawn(new, old, found.old) if log.is_aggregated else old.clear()
        new, old = new[found.new], old[found.old]
        taken = pl.concat([taken, old.select(*KEY, "time")]).filter(pl.col("time") >= last - 2 * TOLERANCE_SECONDS)
        newly_clicked = pl.col("click_time").is_null() & new["click_time"].is_not_null()
        reweighed = (newly_clicked | log.is_aggregated) & pl.col("id").is_null() & (pl.col("weight") != new["weight"])
        paired = old.select(
            *KEY,
            "day",
            "source",
            *(matching.completed(old[name], new[name]).alias(name) for name in OBJECTS),
            new_row=new["row"],
            new_time=new["time"],
            exact=pl.Series(found.exact),
            click_time=pl.when(newly_clicked).then(pl.max_horizontal(pl.lit(new["click_time"]), "time")),
            weight=pl.when(reweighed).then(new["weight"]),
        )
        yield pl.concat([paired, withdrawn.select(*KEY, "day", "source", weight=0.0)], how="diagonal")
