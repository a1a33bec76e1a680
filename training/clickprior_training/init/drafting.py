"""Working out a config from a log: which column is which, and which to leave out."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from clickprior.attributes.values import as_text
from clickprior.errors import InputError
from clickprior_training.config import Config, load_config, parse_config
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


class Hints(NamedTuple):
    label: str | None = None
    time: str | None = None
    user: str | None = None
    ad: str | None = None
    user_table: str | None = None
    ad_table: str | None = None
    time_format: str | None = None


def read_config(path: Path) -> Config:
    """A config that names no ids and no fields gets those that `init` would give it."""
    config = load_config(path)
    if config.user.id or config.ad.id or any(group.names for group in config.groups.values()):
        return config
    log = config.log
    frame = _head(log.paths, [log.label, *filter(None, [log.time])], log.columns)
    taken = {frame.file.require(name) for name in (log.time, log.click_time, log.weight, log.position) if name}
    found = tomllib.loads("\n".join(_fields(frame, frame.file.require(log.label), taken, Hints(), path.parent)))
    return config.changed(found)


def draft_config(log: str, folder: Path, hints: Hints) -> str:
    """The text of a config that will be saved in `folder`."""
    named = [name for name in hints[:4] if name]
    file, headerless = File(find_files([log])[0], named), None
    if file.unit == "line" and _is_data(file.names):
        headerless = [f"column_{number + 1}" for number in range(len(file.names))]
    frame = _head([log], named, headerless)
    label = frame.file.require(hints.label) if hints.label else _find_label(frame, bool(headerless))
    clock = Clock(hints.time_format)
    time = frame.file.require(hints.time) if hints.time else _find_time(frame, label, hints.time_format)
    lines = ["[log]", f"path = {_quoted(_relative(log, folder))}", f"label = {_quoted(label.strip())}"]
    if headerless:
        lines.append(f"columns = {_quoted(headerless)}  # the file has no header; rename them if you like")
    taken = set()
    if time:
        clock.seconds(frame, time)
        lines.append(f"time = {_quoted(time.strip())}")
        lines += [f"time_format = {_quoted(clock.format)}"] if clock.format else []
        taken.add(time)
        clicked = columns.labels(frame, label) == 1
        for name in _by_name(frame, [".*click.*(time|ts|at|stamp).*"]):
            if name != time and _is_time(Frame(frame.file, frame.rows.filter(pl.Series(clicked))), name, clock.format):
                lines.append(f"click_time = {_quoted(name.strip())}  # a click is counted from this time on")
                taken.add(name)
                break
    else:
        lines.append("# No column holds a time, so there are no counts and no history. If one does, set `time`.")
    lines += _fields(frame, label, taken, hints, folder)
    if time:
        lines += [
            "",
            "[counts]",
            "# Users, ads and user × ad are always counted. By default, so are the ad's first two",
        ]
        lines += ['# categories, alone and with the user. To choose: keys = [["campaign"], ["user_id", "topic"]]']
        lines.append("delay_seconds = 60  # how long an event takes to reach the service")
    lines += ["", "[split]", "validation = 0.1  # shares of the rows, newest last", "test = 0.1", ""]
    parse_config(tomllib.loads(text := "\n".join(lines)))
    return text


def _is_data(first_line: list[str]) -> bool:
    """A header's names are words, so a line with many numbers, or gaps for them, is none."""
    numbers = sum(bool(re.fullmatch(r"[-+]?\d+(\.\d+)?", cell.strip())) for cell in first_line)
    return numbers > 0 and 3 * (numbers + first_line.count("")) >= len(first_line)


def _head(patterns: list[str], expected: list[str], names: list[str] | None = None) -> Frame:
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


def _find_label(frame: Frame, headerless: bool) -> str:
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


def _find_time(frame: Frame, label: str, time_format: str | None) -> str | None:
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


def _fields(frame: Frame, label: str, taken: set[str], hints: Hints, folder: Path) -> list[str]:
    """The tables [user], [ad] and [context], and why each other column is left out."""
    ids = {
        source: frame.file.require(hint)
        if hint
        else next((n for n in _by_name(frame, patterns) if n not in taken), None)
        for source, hint, patterns in (("user", hints.user, _USER), ("ad", hints.ad, _AD))
    }
    clicked = columns.labels(frame, label) == 1
    groups: dict[str, list[profiling.Profile]] = {"user": [], "ad": [], "context": [], "out": []}
    for name in frame.names:
        if name not in {label, *taken, *ids.values()}:
            found = profiling.profile(frame, name, clicked)
            source = "out" if found.left_out else profiling.owner(frame, name, ids)
            # A number that belongs to an ad or a user would pass for a code, as it tells them apart.
            groups[source].append(profiling.or_codes(found, frame, clicked) if source == "context" else found)
    lines, tables = [], {"user": hints.user_table, "ad": hints.ad_table}
    for source in ("user", "ad", "context"):
        lines += ["", f"[{source}]"]
        if id_name := ids.get(source):
            lines.append(f"id = {_quoted(id_name.strip())}")
        elif source != "context":
            lines.append(f"# No column looks like the {source}'s id. If one is, set `id`.")
        if path := tables.get(source):
            if not id_name:
                raise InputError(f"--{source}-table is joined on the {source}'s id. Name that column with --{source}.")
            table = _head([path], [id_name])
            lines.append(f"table = {_quoted(_relative(path, folder))}")
            if (own_id := table.file.spelling(id_name)) is None:
                own_id = _likeliest_id(table, frame[id_name]) or table.file.require(id_name)
                lines.append(f"table_id = {_quoted(own_id.strip())}")
            for name in table.names:
                if name != own_id and not frame.file.spelling(name):
                    groups["out" if (found := profiling.profile(table, name)).left_out else source].append(found)
        chosen = sorted(
            groups[source], key=lambda found: not re.search("campaign|categ|topic|genre", profiling.bare(found.name))
        )
        for kind in ("categories", "numbers"):
            if names := [found.name.strip() for found in chosen if found.kind == kind]:
                lines.append(f"{kind} = {_quoted(names)}")
        if lists := [f"{_quoted(f.name.strip())} = {_quoted(f.separator)}" for f in chosen if f.kind == "lists"]:
            lines.append(f"lists = {{ {', '.join(lists)} }}  # column = separator")
        lines += [f"# {_quoted(found.name)} {found.doubt}." for found in chosen if found.doubt]
    if groups["out"]:
        lines += ["", "# Left out:", *(f"#   {_quoted(found.name)}: {found.left_out}" for found in groups["out"])]
    return lines


def _likeliest_id(table: Frame, ids: pl.Series) -> str | None:
    """The column that is named like an id and has most of these, if one has any."""
    wanted = set(map(as_text, ids.unique()))
    shared = {name: len(wanted & set(map(as_text, table[name]))) for name in _by_name(table, [*_USER, *_AD, ".*id"])}
    return max(shared, key=shared.__getitem__) if any(shared.values()) else None


def _relative(path: str, folder: Path) -> str:
    if "://" in path:
        return path
    relative = os.path.relpath(absolute := os.path.abspath(path), folder)
    return absolute if relative.startswith(os.path.join("..", "..")) else relative


def _quoted(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
