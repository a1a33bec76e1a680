"""Which of a log's columns are its label, its times and its ids, from their names and first rows."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from clickprior.attributes.values import as_text
from clickprior.errors import InputError
from clickprior_training.init import profiling
from clickprior_training.logs import columns
from clickprior_training.logs.files import File, Frame, find_files
from clickprior_training.logs.times import Clock

# Most telling first. They are matched against a name in lower case, without anything but letters and digits.
_LABEL = ["(is|was)?click(ed)?", "clk|label|target|y", ".*click.*", "liked?"]
_TIME = [
    r"(impression|event|request|log)?(time|timestamp|ts|datetime)(ms|us|s|utc)?",
    ".*(time|stamp|edat).*",
    "date|day|hour|dt|t",
]
_USER = ["u(ser)?id|user", "(visitor|customer|cookie|member|client|viewer|account)(id)?", ".*userid|deviceid|uuid"]
_AD = [
    "a(d)?id|ad",
    "(creative|banner|adgroup|item|video|movie|product|article|offer|content|listing)(id)?",
    ".*(ad|item)id",
]


def is_data(first_line: list[str]) -> bool:
    """A header's names are words, so a line with many numbers, or gaps for them, is none."""
    numbers = sum(bool(re.fullmatch(r"[-+]?\d+(\.\d+)?", cell.strip())) for cell in first_line)
    return numbers > 0 and 3 * (numbers + first_line.count("")) >= len(first_line)


def head(patterns: list[str], expected: list[str], names: list[str] | None = None) -> Frame:
    """The first rows of the first file, up to about 200,000."""
    file = File(find_files(patterns)[0], expected, names)
    frames = [frame.rows for frame in islice(file.frames([name for name in file.names if name.strip()]), 3)]
    if not frames:
        raise InputError(f"{file.path}: has no rows.")
    return Frame(file, pl.concat(frames, how="diagonal_relaxed"))


def _by_name(frame: Frame, patterns: list[str]) -> Iterator[str]:
    for pattern in patterns:
        yield from (name for name in frame.names if re.fullmatch(pattern, profiling.bare(name)))


def _reads(read: Callable[[], Any]) -> bool:
    with suppress(InputError):
        return bool(read())
    return False


def find_label(frame: Frame, headerless: bool) -> str:
    if named := next(_by_name(frame, _LABEL[:2]), None):
        return named
    binary = [name for name in frame.names if _reads(lambda: len(set(columns.labels(frame, name))) == 2)]  # noqa: B023
    for candidates in ([name for name in _by_name(frame, _LABEL) if name in binary], binary):
        if len(set(candidates)) == 1:
            return candidates[0]
    unnamed = " It has no header, so its columns are called column_1, column_2 and so on." if headerless else ""
    raise InputError(
        f"{frame.file.path}: cannot tell which of {binary or frame.names} is the label. Pass --label.{unnamed}"
    )


def _is_time(frame: Frame, name: str, time_format: str | None) -> bool:
    return _reads(
        lambda: np.nanmin(Clock(time_format).seconds(frame, name), initial=np.inf) > 6e8 and frame[name].count()
    )


def find_time(frame: Frame, label: str, time_format: str | None) -> str | None:
    """A column that is plainly the time is returned even if it cannot be read, so that the error says why."""
    candidates = [*_by_name(frame, _TIME), *(name for name in frame.names if profiling.looks_like_time(frame[name]))]
    candidates = [name for name in candidates if name != label and "click" not in profiling.bare(name)]
    if readable := [name for name in candidates if _is_time(frame, name, time_format) and not frame[name].has_nulls()]:
        plain = [name for name in readable if name in _by_name(frame, _TIME[:1])]
        return max(plain or readable, key=lambda name: frame[name].n_unique())
    dated = (
        name
        for name in candidates
        if profiling.looks_like_time(frame[name]) or re.fullmatch(r"\d{8}", str(frame[name][0]))
    )
    return next(_by_name(frame, _TIME[:1]), None) or next(dated, None)


def find_click_time(frame: Frame, label: str, time: str, time_format: str | None) -> str | None:
    clicked = Frame(frame.file, frame.rows.filter(pl.Series(columns.labels(frame, label) == 1)))
    names = _by_name(frame, [".*click.*(time|ts|at|stamp).*"])
    return next((name for name in names if name != time and _is_time(clicked, name, time_format)), None)


def find_id(frame: Frame, source: str, taken: set[str]) -> str | None:
    """The id of the `source`, which is "user" or "ad"."""
    names = _by_name(frame, _USER if source == "user" else _AD)
    return next((name for name in names if name not in taken), None)


def likeliest_id(table: Frame, ids: pl.Series) -> str | None:
    """The column that is named like an id and has most of these, if one has any."""
    wanted = set(map(as_text, ids.unique()))
    shared = {name: len(wanted & set(map(as_text, table[name]))) for name in _by_name(table, [*_USER, *_AD, ".*id"])}
    return max(shared, key=shared.__getitem__) if any(shared.values()) else None
