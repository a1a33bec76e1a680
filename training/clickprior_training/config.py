"""The config file."""

import tomllib
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from itertools import pairwise, starmap
from operator import mul
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from clickprior.attributes.fields import Fields, Group, Source
from clickprior.counts.keys import ALWAYS, Key, with_builtins
from clickprior.errors import InputError
from clickprior.features.calendar import TimeZone
from clickprior.features.counts import CountEncoding
from clickprior.features.numbers import NumberEncoding
from clickprior_training.logs.query_text import NAME, with_paths

BackboneName = Literal["deepfm", "wide_deep", "nfm", "afm", "deep_crossing", "ffm", "fm", "lr", "dcn_v2"]


class Section(BaseModel):
    """A [section] of the file."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class LogConfig(Section):
    path: str | list[str] | None = Field(None, min_length=1)
    sql: str | None = Field(None, min_length=1)
    label: str
    impressions: str | None = None
    time: str | Annotated[list[str], Field(min_length=2, max_length=2)] | None = None  # or a date and a time of day
    click_time: str | None = None
    weight: str | None = None
    position: str | None = None
    negative_sample_rate: float = Field(1.0, gt=0, le=1)
    time_format: str | None = None
    time_zone: TimeZone = "UTC"
    columns: list[str] | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.path is None) == (self.sql is None):
            raise ValueError("give either `path` or `sql`")
        if self.sql and self.columns:
            raise ValueError("`columns` is for `path`; in `sql`, write read_csv('…', names = ['a', 'b'])")
        return self

    @property
    def name(self) -> str:
        """What messages call the log."""
        return NAME if self.sql else ", ".join(self.paths)

    @property
    def time_columns(self) -> list[str]:
        return [self.time] if isinstance(self.time, str) and self.time else list(self.time or [])

    @property
    def paths(self) -> list[str]:
        return [self.path] if isinstance(self.path, str) else self.path or []


class Party(Group):
    """The user or the ad."""

    id: str | None = None
    table: str | None = None
    table_id: str | None = None

    @model_validator(mode="after")
    def _table_has_an_id(self) -> Self:
        if self.table and not self.id:
            raise ValueError("`table` is joined on `id`, so name the id column too")
        return self


class CountsConfig(Section):
    keys: list[list[str]] | None = None
    delay_seconds: float = Field(60.0, ge=0)


class SplitConfig(Section):
    validation: float = Field(0.1, gt=0, lt=1)
    test: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("`validation` and `test` must add up to less than 1")
        return self


class ModelConfig(Section):
    name: BackboneName = "deepfm"
    embedding_size: int = Field(16, ge=1, le=256)
    hidden: list[PositiveInt] = Field([128, 64], min_length=1)
    numbers: NumberEncoding = "linear"
    counts: list[CountEncoding] = ["masses", "smoothed", "surprise", "recency"]
    history: bool = True
    calendar: bool = True
    cold_start: Literal["velf", "plain"] = "velf"
    effects: bool = True
    int8: bool | None = None
    min_count: PositiveInt = 2
    max_rows: PositiveInt = 10_000_000

    @property
    def tries_int8(self) -> bool:
        """Unless told, only where the hidden layers are so large that they take most of a request's time."""
        return sum(starmap(mul, pairwise(self.hidden))) >= 30_000 if self.int8 is None else self.int8


class TrainingConfig(Section):
    seed: int = Field(0, ge=0)
    max_epochs: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    learning_rate: float = Field(0.003, gt=0)
    learn_newest: bool = True


class Config(Section):
    log: LogConfig | None = None  # without one, the only rows are the events that the service is sent
    user: Party = Party()
    ad: Party = Party()
    context: Group = Group()
    pair: Group = Group()
    counts: CountsConfig = CountsConfig()
    split: SplitConfig = SplitConfig()
    model: ModelConfig = ModelConfig()
    training: TrainingConfig = TrainingConfig()

    @property
    def required_log(self) -> LogConfig:
        if self.log is None:
            raise InputError(
                "The config has no [log] table, and this command reads a log. Add one, or send events to the "
                "service and train on them with `clickprior retrain CONFIG`."
            )
        return self.log

    @property
    def has_times(self) -> bool:
        return self.log is None or self.log.time is not None

    @property
    def is_aggregated(self) -> bool:
        return bool(self.log and self.log.impressions)

    @property
    def has_positions(self) -> bool:
        """Whether rows may have them."""
        return self.log is None or bool(self.log.position)

    @property
    def time_zone(self) -> str:
        return self.log.time_zone if self.log else "UTC"

    @property
    def groups(self) -> dict[Source, Group]:
        return {"user": self.user, "context": self.context, "ad": self.ad, "pair": self.pair}

    @property
    def fields(self) -> Fields:
        return Fields.model_validate({s: g.model_dump(include=set(Group.model_fields)) for s, g in self.groups.items()})

    @property
    def keys(self) -> list[Key]:
        """The keys whose counts the model reads. Until keys are chosen, those of the ids alone."""
        if not self.has_times or self.counts.keys == []:
            return []
        chosen = [[self._qualified(column) for column in dict.fromkeys(key)] for key in self.counts.keys or []]
        absent = {name for name, party in (("user.id", self.user), ("ad.id", self.ad)) if not party.id}
        return [key for key in with_builtins([*ALWAYS, *chosen]) if absent.isdisjoint(key)]

    @property
    def chooses_keys(self) -> bool:
        """Whether it leaves the keys to training."""
        return self.has_times and self.counts.keys is None

    def with_keys(self, keys: Iterable[Key]) -> Config:
        """A copy that names these keys, and those of the ids."""
        return self.changed({"counts": {"keys": [list(key) for key in with_builtins(keys)]}})

    def sized(self, size_of: Callable[[Source, str], int]) -> Config:
        """With a size for each vector that has none."""
        changes: dict[str, dict[str, Any]] = {
            source: {"vectors": {name: size or size_of(source, name) for name, size in group.vectors.items()}}
            for source, group in self.groups.items()
            if not all(group.vectors.values())
        }
        return self.changed(changes) if changes else self

    def sized_like(self, fields: Fields) -> Config:
        """As far as these have the same vectors."""
        return self.sized(lambda source, name: getattr(fields, source).vectors.get(name, 0))

    def _qualified(self, column: str) -> str:
        names = {f"{s}.{name}": name for s, group in self.groups.items() for name in group.categories}
        names = {name: plain for name, plain in names.items() if not name.startswith("pair.")}
        names = {"user.id": self.user.id or "", "ad.id": self.ad.id or "", **names}
        found = [column] if column in names else [name for name, plain in names.items() if column == plain]
        if not found and column.removeprefix("pair.") in self.pair.names:
            raise ValueError(f"[counts] keys: {column!r} is in [pair], whose fields cannot be counted; remove the key")
        if not found:
            raise ValueError(f"[counts] keys: {column!r} is not an id or one of the `categories`; add it there")
        if len(found) > 1:
            raise ValueError(f"[counts] keys: {column!r} is ambiguous; write {' or '.join(map(repr, found))}")
        return found[0]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        outcomes = {self.log.label, self.log.click_time, self.log.impressions} if self.log else set()
        for source, group in self.groups.items():
            names = [*group.categories, *group.numbers, *group.lists, *group.texts, *group.vectors]
            for name in names:
                if name in outcomes:
                    raise ValueError(f"[{source}] uses {name!r}, which is the outcome; remove it")
                if names.count(name) > 1 or name == "id":
                    raise ValueError(f"[{source}] has {name!r} twice, or as well as its id; keep one")
            if "" in group.lists.values():
                raise ValueError(f"[{source}] lists: a separator cannot be empty")
        if shared := sorted(self.ad.names & self.pair.names):
            raise ValueError(f"[ad] and [pair] both have {shared[0]!r}, and both travel in the ad's object; keep one")
        if not all(self.counts.keys or []):
            raise ValueError("[counts] keys: each key needs at least one column")
        self.keys  # noqa: B018
        return self

    def changed(self, changes: Mapping[str, Mapping[str, Any]]) -> Config:
        """A copy with some keys of some sections replaced."""
        sections = self.model_dump()
        changed = {name: (sections.get(name) or {}) | dict(keys) for name, keys in changes.items()}
        return parse_config(sections | changed)


def parse_config(sections: Mapping[str, Any], where: str = "the config") -> Config:
    try:
        return Config.model_validate(sections)
    except ValidationError as error:
        raise InputError(f"{where}: " + "; ".join(map(_explain, error.errors()))) from None


def _explain(error: Any) -> str:
    path = [str(part) for part in error["loc"]]
    place = f"[{path[0]}] {' '.join(path[1:2])}".strip() + ": " if path else ""
    if error["type"] == "extra_forbidden":
        section: Any = Config.model_fields[path[0]].annotation if len(path) > 1 else Config
        section = LogConfig if section == LogConfig | None else section
        known = get_close_matches(path[-1], section.model_fields, n=1) or section.model_fields
        return f"{place}unknown key (did you mean {' or '.join(known)}?)"
    given = "" if isinstance(error["input"], dict) else f", not {error['input']!r}"
    return f"{place}{error['msg'].removeprefix('Value error, ')}{given}"


def load_config(path: Path) -> Config:
    """Read a config, and make its paths absolute."""
    try:
        config = parse_config(tomllib.loads(path.read_text("utf-8-sig")), str(path))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as a TOML config: {error}") from None

    def resolve(name: str) -> str:
        return name if "://" in name else str(path.resolve().parent / Path(name).expanduser())

    if config.log and config.log.path:
        config.log.path = [resolve(name) for name in config.log.paths]
    if config.log and config.log.sql:
        config.log.sql = with_paths(config.log.sql, resolve)
    for party in (config.user, config.ad):
        party.table = party.table and resolve(party.table)
    return config
