"""Writing a config for a log, with comments that say what was left out and what is in doubt."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array
from clickprior.errors import InputError
from clickprior_training.config import Config, load_config, parse_config
from clickprior_training.init import detection, doubts, naming, profiling
from clickprior_training.init.detection import Found
from clickprior_training.init.placing import Placer
from clickprior_training.init.profiling import Profile
from clickprior_training.init.sampling import Sample, sample
from clickprior_training.logs import columns
from clickprior_training.logs.files import File, find_files
from clickprior_training.logs.source import log_files
from clickprior_training.logs.times import Clock


class Hints(NamedTuple):
    label: str | None = None
    time: str | None = None
    user: str | None = None
    ad: str | None = None
    user_table: str | None = None
    ad_table: str | None = None
    time_format: str | None = None
    time_zone: str = "UTC"


class Known(NamedTuple):
    """What is settled about a log before its other columns are sorted."""

    label: str
    impressions: str | None
    taken: set[str]  # the other columns that [log] names
    times: Array | None
    time_zone: str = "UTC"
    has_position: bool = False


class Decision(NamedTuple):
    role: str
    columns: list[str]
    doubt: str = ""


@dataclass
class Draft:
    """A config's lines, and the same in short."""

    lines: list[str] = field(default_factory=lambda: ["[log]"])
    decisions: list[Decision] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join([*self.lines, ""])

    def name(self, role: str, names: Sequence[str], doubted: Iterable[str] = (), comment: str = "") -> None:
        """Set a key to a column, or to several. The key is the role's last word."""
        names = [name.strip() for name in names]
        value = _quoted(names if names[1:] else names[0])
        self.lines.append(f"{role.split()[-1]} = {value}" + (f"  # {comment}" if comment else ""))
        found = [doubt for doubt in doubted if doubt]
        self.lines += [f"# {_quoted(names[0])} {doubt}." for doubt in found]
        self.decisions.append(Decision(role, names, " ".join(f"It {doubt}." for doubt in found)))

    def lack(self, role: str, doubt: str) -> None:
        self.lines.append(f"# {doubt}")
        self.decisions.append(Decision(role, [], doubt))


def read_config(path: Path) -> Config:
    """A config that names no ids and no fields gets those that `init` would give it."""
    config = load_config(path)
    return config if _names_fields(config) else config.changed(tomllib.loads(_draft_fields(config, path, Hints()).text))


def complete_config(path: Path, folder: Path, hints: Hints) -> Draft:
    """A config whose log is a query, say, with ids and fields added. It will be saved in `folder`."""
    if _names_fields(config := load_config(path)):
        raise InputError(f"{path}: names its fields already. Give `init` a log, or a config with only [log].")
    if folder != path.resolve().parent:
        raise InputError(f"{path}: its paths start from its own folder, so --out must be in that folder too.")
    draft, text = _draft_fields(config, path, hints), path.read_text("utf-8-sig").rstrip()
    of_log = "\n".join(draft.lines[: (blank := draft.lines.index(""))])
    draft.lines[:blank] = [re.sub(r"(?m)^\[log\]", lambda _: of_log, text, count=1)]
    return draft


def _names_fields(config: Config) -> bool:
    return bool(config.user.id or config.ad.id or any(group.names for group in config.groups.values()))


def _draft_fields(config: Config, path: Path, hints: Hints) -> Draft:
    if (log := config.log) is None:
        raise InputError(f"{path}: has no [log] to detect fields in, so name them under [user], [ad] and [context].")
    rows = _sample(log_files(log, [log.label, *log.time_columns]), hints)
    time = [rows.require(name) for name in log.time_columns]
    taken = {*time, *(rows.require(name) for name in (log.click_time, log.weight, log.position) if name)}
    times = rows.seconds(Clock(log.time_format, log.time_zone), time) if time else None
    impressions = rows.require(log.impressions) if log.impressions else None
    known, draft = Known(rows.require(log.label), impressions, taken, times, log.time_zone, bool(log.position)), Draft()
    _add_fields(draft, rows, known, hints, path.resolve().parent)
    return draft


def draft_config(log: str, folder: Path, hints: Hints) -> Draft:
    """A config that will be saved in `folder`."""
    given = [name for name in hints[:4] if name]
    parse_config({"log": {"path": log, "label": "label", "time_zone": hints.time_zone}})
    paths, headerless = find_files([log]), None
    first = File(paths[0], given)
    if first.unit == "line" and detection.is_data(first.names, given):
        headerless = [f"column_{number + 1}" for number in range(len(first.names))]
    rows, draft = _sample((File(path, given, headerless) for path in paths), hints), Draft()
    draft.lines.append(f"path = {_quoted(_relative(log, folder))}")
    if headerless:
        draft.lines.append(f"columns = {_quoted(headerless)}  # the file has no header; rename them if you like")
    label = Found(rows.require(hints.label)) if hints.label else detection.find_label(rows, bool(headerless))
    for part in rows.parts:
        part.require(label.name)
    impressions = detection.find_impressions(rows, label.name)
    draft.name("label", [label.name], [label.doubt, doubts.of_label(rows, label.name, bool(impressions))])
    if impressions:
        draft.name("impressions", [impressions.name], [impressions.doubt], "a row stands for this many")
    known = _add_times(draft, rows, Known(label.name, impressions.name if impressions else None, set(), None), hints)
    _add_fields(draft, rows, known, hints, folder)
    if known.times is not None:
        draft.lines += [
            "",
            "[counts]",
            "# Users, ads and user × ad are always counted. Training chooses further keys by their",
            '# evidence, and prints them. To name your own: keys = [["campaign"], ["user_id", "topic"]]',
            "delay_seconds = 60  # how long an event takes to reach the service",
        ]
    draft.lines += ["", "[split]", "validation = 0.1  # shares of the rows, newest last", "test = 0.1"]
    parse_config(tomllib.loads(draft.text))
    return draft


def _sample(files: Iterable[File], hints: Hints) -> Sample:
    def ids_among(names: list[str]) -> Iterable[str]:
        return filter(None, [detection.find_id(names, "user", hints.user), detection.find_id(names, "ad", hints.ad)])

    return sample(files, ids_among)


def _add_times(draft: Draft, rows: Sample, known: Known, hints: Hints) -> Known:
    clicked, clock = columns.labels(rows, known.label) == 1, Clock(hints.time_format, hints.time_zone)
    found = Found(rows.require(hints.time)) if hints.time else detection.find_time(rows, known.label, clicked, clock)
    if found is None:
        draft.lack("time", "No column holds a time, so there are no counts and no history. If one does, pass --time.")
        return known
    names = detection.time_columns(rows, found.name, clock)
    times = rows.seconds(clock, names)
    draft.name("time", names, [found.doubt, doubts.of_times(times, hints.time_zone)])
    if clock.format:
        draft.lines.append(f"time_format = {_quoted(clock.format)}")
    if hints.time_zone != "UTC":
        draft.lines.append(f"time_zone = {_quoted(hints.time_zone)}")
    if not known.impressions and (click_time := detection.find_click_time(rows, clicked, names, clock)):
        draft.name("click_time", [click_time.name], [click_time.doubt], "a click is counted from this time on")
        names = [*names, click_time.name]
    return known._replace(taken=set(names), times=times, time_zone=hints.time_zone)


def _add_fields(draft: Draft, rows: Sample, known: Known, hints: Hints, folder: Path) -> None:
    """The last line of [log] if there is a position, the sections of fields, and why each other column is left out."""
    names = [name for name in rows.names if name not in {known.label, known.impressions, *known.taken}]
    ids: dict[str, str | None] = {}
    for source, hint in (("user", hints.user), ("ad", hints.ad)):
        free = [name for name in names if name not in (hints.user, hints.ad, *ids.values())]
        ids[source] = rows.require(hint) if hint else detection.find_id(free, source, None)
    placer = Placer(rows, ids, known.times, known.time_zone)
    names = [name for name in names if name not in ids.values()]
    if not known.has_position and (position := next(filter(placer.is_position, names), None)):
        draft.name("position", [position], comment="send it as `position`, in the log's own numbering")
        names.remove(position)
    groups = _grouped(rows, names, placer, known)
    tables = {"user": hints.user_table, "ad": hints.ad_table}
    for source in ("user", "ad", "context", *(["pair"] if groups["pair"] else [])):
        draft.lines += ["", f"[{source}]"]
        if source == "pair":
            draft.lines.append("# These differ for each candidate in each request. Send them inside each ad's object.")
        if id_name := ids.get(source):
            doubt = doubts.of_ids(rows, id_name, source)
            draft.name(f"{source} id", [id_name], [doubt])
        elif source in ids:
            draft.lack(f"{source} id", f"No column looks like the {source}'s id. If one is, pass --{source}.")
        if path := tables.get(source):
            if not id_name:
                raise InputError(f"--{source}-table is joined on the {source}'s id. Name that column with --{source}.")
            for found in _add_table(draft, rows, id_name, path, folder):
                groups["out" if found.left_out else source].append(found)
        _add_group(draft, source, groups[source])
    if out := groups["out"]:
        draft.lines += ["", "# Left out:", *(f"#   {_quoted(found.name)}: {found.left_out}" for found in out)]
        draft.decisions.append(Decision("left out", [found.name for found in out]))


def _add_table(draft: Draft, rows: Sample, id_name: str, path: str, folder: Path) -> list[Profile]:
    table = sample(File(part, [id_name]) for part in find_files([path]))
    draft.lines.append(f"table = {_quoted(_relative(path, folder))}")
    if (own_id := table.spelling(id_name)) is None:
        own_id = detection.likeliest_id(table, rows[id_name]) or table.require(id_name)
        draft.lines.append(f"table_id = {_quoted(own_id.strip())}")
    names = [name for name in table.names if name != own_id and not rows.spelling(name)]
    return profiling.settled([profiling.profile(table, name) for name in names])


def _add_group(draft: Draft, source: str, group: list[Profile]) -> None:
    chosen = sorted(group, key=lambda found: not re.search("campaign|categ|topic|genre", naming.bare(found.name)))
    for kind in ("categories", "numbers", "texts", "vectors"):
        if names := [found.name.strip() for found in chosen if found.kind == kind]:
            draft.lines.append(f"{kind} = {_quoted(names)}")
    if lists := [f"{_quoted(f.name.strip())} = {_quoted(f.separator)}" for f in chosen if f.kind == "lists"]:
        draft.lines.append(f"lists = {{ {', '.join(lists)} }}  # column = separator")
    for kind, doubt in sorted({(found.kind, found.doubt) for found in chosen}):
        names = [found.name.strip() for found in chosen if (found.kind, found.doubt) == (kind, doubt)]
        subject = "Each" if names[1:] else "It"
        draft.decisions.append(Decision(f"{source} {kind}", names, f"{subject} {doubt}." if doubt else ""))
        if doubt:
            draft.lines.append(f"# {'Each of ' if names[1:] else ''}{', '.join(map(_quoted, names))} {doubt}.")


def _grouped(rows: Sample, names: list[str], placer: Placer, known: Known) -> dict[str, list[Profile]]:
    """The columns of each section, and under "out" those that are left out."""
    clicked = _clicked(rows, known)
    sections, profiles = [], []
    for name in names:
        found = profiling.profile(rows, name, clicked)
        if known.impressions and naming.named([name], naming.TOTAL):
            found = Profile(name, left_out="it sums up what came of the row's impressions, which would leak the label")
        elif not found.left_out and placer.repeats_the_time(name):
            found = Profile(name, left_out="it repeats the timestamp, from which the model works it out")
        is_content = found.kind in ("texts", "vectors")
        sections.append("out" if found.left_out else placer.section(name, is_content=is_content))
        # A number that belongs to an ad or a user would pass for a code, as it tells them apart.
        profiles.append(profiling.or_codes(found, rows, clicked) if sections[-1] == "context" else found)
    groups: dict[str, list[Profile]] = {"user": [], "ad": [], "context": [], "pair": [], "out": []}
    for section, found in zip(sections, profiling.settled(profiles), strict=True):
        groups[section].append(found)
    return groups


def _clicked(rows: Sample, known: Known) -> Array:
    """Of a row that stands for many impressions, one is drawn."""
    if known.impressions is None:
        return np.asarray(columns.labels(rows, known.label) == 1)
    clicks, shown = columns.numbers(rows, known.label), columns.numbers(rows, known.impressions)
    return np.asarray(np.random.default_rng(0).random(len(shown)) * shown < clicks)


def _relative(path: str, folder: Path) -> str:
    if "://" in path:
        return path
    relative = os.path.relpath(absolute := os.path.abspath(path), folder)
    return absolute if relative.startswith(os.path.join("..", "..")) else relative


def _quoted(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
