"""Which of a log's columns are its label, its times and its ids, from their names and a sample of its rows."""

import re
from collections.abc import Collection
from contextlib import suppress
from copy import copy
from typing import NamedTuple

import numpy as np
import polars as pl

from clickprior.arrays import Array
from clickprior.attributes.values import as_text
from clickprior.errors import InputError
from clickprior_training.init import naming, profiling
from clickprior_training.init.naming import bare, named
from clickprior_training.init.sampling import Sample
from clickprior_training.logs import columns
from clickprior_training.logs.times import Clock

EARLIEST_TIME = 6e8  # in 1989


class Found(NamedTuple):
    name: str
    doubt: str = ""


def is_data(first_line: list[str], given: Collection[str]) -> bool:
    """A header's names are words, so a line with many numbers, or gaps for them, is none, unless it names a column."""
    known = named(first_line, [*naming.CLICK, "clk|label|target", *naming.PLAIN_TIME])
    if known or set(given) & set(first_line):
        return False
    numbers = sum(bool(re.fullmatch(r"[-+]?\d+(\.\d+)?", cell.strip())) for cell in first_line)
    return numbers > 0 and 3 * (numbers + first_line.count("")) >= len(first_line)


def _is_binary(log: Sample, name: str) -> bool:
    with suppress(InputError):
        return (
            log[name].n_unique() <= 8
            and len(set(columns.labels(log, name))) == 2 == columns.texts(log, name).n_unique()
        )
    return False


def find_label(log: Sample, headerless: bool) -> Found:
    """A column is taken only for being binary if no other is named like the outcome."""
    clicks, outcomes = named(log.names, naming.CLICK), named(log.names, naming.OUTCOME)
    binary = [name for name in outcomes or log.names if _is_binary(log, name)]
    plain = named(binary, naming.OUTCOME[:1])
    # Beside a `label`, a count of clicks is more likely to be of earlier ones.
    if best := [*named(clicks, naming.CLICK[:1]), *plain, *clicks]:
        return _before(best[0], best)
    if outcomes and binary:
        return _before(binary[0], outcomes)
    if len(binary) == 1:
        return Found(binary[0], "is the label only because no other column is binary. If it is not, pass --label")
    unnamed = " It has no header, so its columns are called column_1, column_2 and so on." if headerless else ""
    raise InputError(
        f"{log.file.path}: cannot tell which of {binary or outcomes or log.names} is the label. Pass --label.{unnamed} "
        "If the clicks are in another file, join the two as docs/log-recipes.md shows."
    )


def _before(label: str, others: list[str]) -> Found:
    rival = next((name for name in others if name != label), None)
    return Found(label, f"is taken for the label, but {rival!r} may be it. If so, pass --label" if rival else "")


def find_impressions(log: Sample, label: str) -> Found | None:
    """The column that says how many impressions a row stands for. Beside a label of 0 and 1, it may be a feature."""
    clicks = profiling.numbers_of(log, label)
    if clicks is None:
        return None
    counts_clicks = bool((clicks > 1).any())
    for name in named(log.names, [*naming.IMPRESSIONS, *(naming.MAYBE_IMPRESSIONS if counts_clicks else [])]):
        shown = profiling.numbers_of(log, name)
        if name == label or shown is None or not profiling.is_whole(shown) or not (shown > 1).any():
            continue
        if counts_clicks and named([name], naming.IMPRESSIONS):
            return Found(name)
        if (counts_clicks or named([label], naming.CLICK[1:])) and not (clicks > shown).any():
            return Found(name, "is read as the impressions that a row stands for. If a row is one, remove the key")
    return None


def _seconds(log: Sample, name: str, clock: Clock) -> Array | None:
    """NaN where there is none, or a stand-in such as 0. None if the column holds no times."""
    with suppress(InputError):
        seconds = copy(clock).seconds(log, name)
        if (seconds > EARLIEST_TIME).any():
            return np.where(seconds > EARLIEST_TIME, seconds, np.nan)
    return None


def _is_only_for_clicks(log: Sample, name: str, clicked: Array) -> bool:
    filled = ~log[name].cast(pl.String).fill_null("").str.contains(r"(?i)^([-0.]*|-1|null|nat|nan|\\N|1970-01-01.*)$")
    return bool((~clicked).any() and filled.to_numpy()[~clicked].mean() < 0.01)


def _time_candidates(log: Sample) -> list[str]:
    dated = (name for name in log.names if profiling.looks_like_time(log[name]))
    return list(dict.fromkeys([*named(log.names, naming.TIME), *dated]))


def find_time(log: Sample, label: str, clicked: Array, clock: Clock) -> Found | None:
    """A column that is plainly the time is returned even if it cannot be read, so that the error says why."""
    candidates = [
        name for name in _time_candidates(log) if name != label and not _is_only_for_clicks(log, name, clicked)
    ]
    times = {name: seconds for name in candidates if (seconds := _seconds(log, name, clock)) is not None}
    complete = [name for name, seconds in times.items() if not np.isnan(seconds).any()]
    plain = [name for name in named(candidates, naming.TIME[:2]) if not profiling.is_time_of_day(log[name])]
    if not times.keys() & plain and (unreadable := [name for name in plain if profiling.looks_like_time(log[name])]):
        return Found(unreadable[0])
    if choices := [name for name in complete if name in plain] or [n for n in times if n in plain] or complete:
        best = max(choices, key=lambda name: (not named([name], naming.CLICK_TIME), log[name].n_unique()))
        if best in plain or (len(times) == 1 and bare(best) in ("date", "day", "hour", "dt", "t")):
            return Found(best)
        return Found(best, "is taken for the time of the impression. If another column is, pass --time")
    dated = (
        name for name in candidates if profiling.looks_like_time(log[name]) or re.fullmatch(r"\d{8}", str(log[name][0]))
    )
    return next(map(Found, [*plain, *dated]), None)


def time_columns(log: Sample, time: str, clock: Clock) -> list[str]:
    """The time alone, or a date and a time of day if it is only one of the two."""
    likeliest_first = named(log.names, [*naming.TIME, ".*"])
    if profiling.is_time_of_day(log[time]):
        return [*[name for name in likeliest_first if _is_date(log, name, clock)][:1], time]
    if _is_date(log, time, clock):
        of_day = [name for name in likeliest_first if profiling.is_time_of_day(log[name]) and not log[name].has_nulls()]
        return [time, *of_day[:1]]
    return [time]


def _is_date(log: Sample, name: str, clock: Clock) -> bool:
    if (seconds := _seconds(log, name, clock)) is not None:
        return not np.nan_to_num(seconds % 86_400).any()
    return profiling.looks_like_time(log[name]) and not log[name].cast(pl.String).str.contains(":").any()


def find_click_time(log: Sample, clicked: Array, taken: Collection[str], clock: Clock) -> Found | None:
    """One that is named so, or else is filled for the clicks and for nothing else."""
    clicks = log.where(pl.Series(clicked))
    by_name = named(log.names, naming.CLICK_TIME)
    for name in dict.fromkeys([*by_name, *_time_candidates(log)]):
        if name in taken or not _is_only_for_clicks(log, name, clicked):
            continue
        if (seconds := _seconds(clicks, name, clock)) is not None:
            if name in by_name:
                return Found(name)
            if not np.isnan(seconds).any():
                return Found(name, "is taken for the time of the click, as it is filled for the clicks alone")
    return None


def find_id(names: list[str], source: str, hint: str | None) -> str | None:
    """The id of the `source`, which is "user" or "ad"."""
    if hint:
        return next((name for name in names if name.strip().casefold() == hint.strip().casefold()), None)
    return next(iter(named(names, naming.IDS[source])), None)


def likeliest_id(table: Sample, ids: pl.Series) -> str | None:
    """The column that is named like an id and has most of these, if one has any."""
    wanted = set(map(as_text, ids.unique()))
    names = named(table.names, [*naming.IDS["user"], *naming.IDS["ad"], ".*id"])
    shared = {name: len(wanted & set(map(as_text, table[name]))) for name in names}
    return max(shared, key=shared.__getitem__) if any(shared.values()) else None
