"""Writing a config for a log, with comments that say what was left out and why."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import NamedTuple

from clickprior.arrays import Array
from clickprior.errors import InputError
from clickprior_training.config import Config, load_config, parse_config
from clickprior_training.init import detection, profiling
from clickprior_training.init.placing import Placer
from clickprior_training.logs import columns
from clickprior_training.logs.files import File, Frame, find_files
from clickprior_training.logs.times import Clock


class Hints(NamedTuple):
    label: str | None = None
    time: str | None = None
    user: str | None = None
    ad: str | None = None
    user_table: str | None = None
    ad_table: str | None = None
    time_format: str | None = None


class Known(NamedTuple):
    """What is settled about a log before its other columns are sorted."""

    label: str
    taken: set[str]  # the other columns that [log] names
    times: Array | None
    time_zone: str = "UTC"
    has_position: bool = False


def read_config(path: Path) -> Config:
    """A config that names no ids and no fields gets those that `init` would give it."""
    config = load_config(path)
    if config.user.id or config.ad.id or any(group.names for group in config.groups.values()):
        return config
    if (log := config.log) is None:
        raise InputError(f"{path}: has no [log] to detect fields in, so name them under [user], [ad] and [context].")
    frame = detection.head(log.paths, [log.label, *filter(None, [log.time])], log.columns)
    taken = {frame.file.require(name) for name in (log.time, log.click_time, log.weight, log.position) if name}
    times = Clock(log.time_format, log.time_zone).seconds(frame, frame.file.require(log.time)) if log.time else None
    known = Known(frame.file.require(log.label), taken, times, log.time_zone, bool(log.position))
    found = tomllib.loads("\n".join(["[log]", *_fields(frame, known, Hints(), path.parent)]))
    return config.changed(found)


def draft_config(log: str, folder: Path, hints: Hints) -> str:
    """The text of a config that will be saved in `folder`."""
    named = [name for name in hints[:4] if name]
    file, headerless = File(find_files([log])[0], named), None
    if file.unit == "line" and detection.is_data(file.names):
        headerless = [f"column_{number + 1}" for number in range(len(file.names))]
    frame = detection.head([log], named, headerless)
    label = frame.file.require(hints.label) if hints.label else detection.find_label(frame, bool(headerless))
    clock = Clock(hints.time_format)
    time = frame.file.require(hints.time) if hints.time else detection.find_time(frame, label, hints.time_format)
    lines = ["[log]", f"path = {_quoted(_relative(log, folder))}", f"label = {_quoted(label.strip())}"]
    if headerless:
        lines.append(f"columns = {_quoted(headerless)}  # the file has no header; rename them if you like")
    taken, times = set(), None
    if time:
        times = clock.seconds(frame, time)
        lines.append(f"time = {_quoted(time.strip())}")
        lines += [f"time_format = {_quoted(clock.format)}"] if clock.format else []
        taken.add(time)
        if click_time := detection.find_click_time(frame, label, time, clock.format):
            lines.append(f"click_time = {_quoted(click_time.strip())}  # a click is counted from this time on")
            taken.add(click_time)
    else:
        lines.append("# No column holds a time, so there are no counts and no history. If one does, set `time`.")
    lines += _fields(frame, Known(label, taken, times), hints, folder)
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


def _fields(frame: Frame, known: Known, hints: Hints, folder: Path) -> list[str]:
    """The last line of [log] if there is a position, the sections of fields, and why each other column is left out."""
    ids = {
        source: frame.file.require(hint) if hint else detection.find_id(frame, source, known.taken)
        for source, hint in (("user", hints.user), ("ad", hints.ad))
    }
    placer = Placer(frame, ids, known.times, known.time_zone)
    names = [name for name in frame.names if name not in {known.label, *known.taken, *ids.values()}]
    lines = []
    if not known.has_position and (position := next(filter(placer.is_position, names), None)):
        lines.append(f"position = {_quoted(position.strip())}  # send it as `position`, in the log's own numbering")
        names.remove(position)
    groups = _grouped(frame, names, placer, columns.labels(frame, known.label) == 1)
    tables = {"user": hints.user_table, "ad": hints.ad_table}
    for source in ("user", "ad", "context", *(["pair"] if groups["pair"] else [])):
        lines += ["", f"[{source}]"]
        if source == "pair":
            lines.append("# These differ for each candidate in each request. Send them inside each ad's object.")
        if id_name := ids.get(source):
            lines.append(f"id = {_quoted(id_name.strip())}")
        elif source in ids:
            lines.append(f"# No column looks like the {source}'s id. If one is, set `id`.")
        if path := tables.get(source):
            if not id_name:
                raise InputError(f"--{source}-table is joined on the {source}'s id. Name that column with --{source}.")
            table = detection.head([path], [id_name])
            lines.append(f"table = {_quoted(_relative(path, folder))}")
            if (own_id := table.file.spelling(id_name)) is None:
                own_id = detection.likeliest_id(table, frame[id_name]) or table.file.require(id_name)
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


def _grouped(frame: Frame, names: list[str], placer: Placer, clicked: Array) -> dict[str, list[profiling.Profile]]:
    """The columns of each section, and under "out" those that are left out."""
    groups: dict[str, list[profiling.Profile]] = {"user": [], "ad": [], "context": [], "pair": [], "out": []}
    for name in names:
        found = profiling.profile(frame, name, clicked)
        if not found.left_out and name == placer.request_id:
            found = profiling.Profile(name, left_out="it is a request id: no later request has its values")
        elif not found.left_out and placer.repeats_the_time(name):
            found = profiling.Profile(name, left_out="it repeats the timestamp, from which the model works it out")
        source = "out" if found.left_out else placer.section(name)
        # A number that belongs to an ad or a user would pass for a code, as it tells them apart.
        groups[source].append(profiling.or_codes(found, frame, clicked) if source == "context" else found)
    return groups


def _relative(path: str, folder: Path) -> str:
    if "://" in path:
        return path
    relative = os.path.relpath(absolute := os.path.abspath(path), folder)
    return absolute if relative.startswith(os.path.join("..", "..")) else relative


def _quoted(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
