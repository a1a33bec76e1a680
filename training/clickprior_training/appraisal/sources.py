"""The rows on which versions are judged: a log's, or those of the history that none of them has learnt."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from clickprior.arrays import Array
from clickprior.attributes.values import as_number
from clickprior.errors import InputError
from clickprior.events.event_log import EventLog
from clickprior.models.model import Model
from clickprior.settings import Settings
from clickprior_training.config import Config, parse_config
from clickprior_training.history import reading, updating
from clickprior_training.history.named_columns import named_columns
from clickprior_training.history.table import History, reaching
from clickprior_training.logs import aggregated, columns
from clickprior_training.logs.files import Frame
from clickprior_training.logs.named_columns import NamedColumns
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.rows import Rows
from clickprior_training.logs.times import moment
from clickprior_training.replay.scoring import for_model
from clickprior_training.starting import Notice


class Question(NamedTuple):
    by: Sequence[str] = ()
    against: str | None = None

    @property
    def names(self) -> list[str]:
        return [*self.by, *([self.against] if self.against else [])]


class Source(NamedTuple):
    """Its columns are in the order in which `rows` gives the rows, which is the same for every version."""

    name: str
    config: Config
    history: History
    is_export: bool
    rows: Callable[[Model], Iterable[Rows]]
    by: dict[str, pl.Series]  # as text
    against: Array | None  # NaN where a row has no score
    notices: list[Notice]


def from_log(settings: Settings, config: Config, question: Question) -> Source:
    texts: dict[str, list[pl.Series]] = {name: [pl.Series(dtype=pl.String)] for name in question.by}
    scores = [np.empty(0)]
    for frame in _beside_rows(config, question.names) if question.names else ():
        for name, pieces in texts.items():
            pieces.append(columns.texts(frame, name))
        if question.against:
            scores.append(columns.numbers(frame, question.against))
    return Source(
        name=config.required_log.name,
        config=config,
        history=History.of(settings),
        is_export=True,
        rows=lambda model: LogReader(for_model(config, model)),
        by={name: pl.concat(pieces) for name, pieces in texts.items()},
        against=np.concatenate(scores) if question.against else None,
        notices=[],
    )


def _beside_rows(config: Config, names: Sequence[str]) -> Iterator[Frame]:
    """These columns for each row that `LogReader` gives."""
    log = config.required_log
    if not log.impressions:
        yield from NamedColumns(config, names).frames()
        return
    for frame in NamedColumns(config, [*names, log.label, log.impressions]).frames():
        yield Frame(frame.file, frame.rows[aggregated.outcomes(frame, log.label, log.impressions).row])


def from_history(settings: Settings, models: Sequence[Model], window_seconds: float, question: Question) -> Source:
    history = _folded(settings)
    newest = max(models, key=lambda model: model.manifest.learnt_until)
    start, stop = math.nextafter(newest.manifest.learnt_until, math.inf), time.time() - window_seconds
    with reaching(history.url):
        newer = history.rows().filter(pl.col("time") >= start)
        is_open, delay = pl.col("time") >= stop, pl.col("click_time") - pl.col("time")
        came_late = ~is_open & (delay > window_seconds) & pl.col("id").is_not_null()
        rows, still_open, late = newer.select(pl.len(), open=is_open.sum(), late=came_late.sum()).collect().row(0)
    waiting = f"Impressions whose {window_seconds:,.0f} s window for a click is open are left out: {still_open:,}."
    if rows == still_open:
        raise InputError(
            f"The history has nothing to judge after {moment(start)}, up to which version {newest.version} has learnt. "
            + (f"{waiting} Wait, or shorten --window." if rows else "Send events, or name a newer log's CONFIG.")
        )
    after_window = f"Clicks that came after their window count as no click: {late:,}. To count them, lengthen --window."
    found = named_columns(history, question.names, start, stop)
    return Source(
        name=history.url,
        config=parse_config(newest.manifest.config),
        history=history,
        is_export=False,
        rows=lambda model: reading.rows_between(history, model.features.spec.fields, start, stop, window_seconds),
        by={name: found[name] for name in question.by},
        against=_as_scores(question.against, found[question.against]) if question.against else None,
        notices=[Notice(text) for text, size in ((waiting, still_open), (after_window, late)) if size],
    )


def _folded(settings: Settings) -> History:
    if not History.of(settings).table and not EventLog(settings.event_log_url, "events").waiting_bytes():
        raise InputError(
            f"There is no history in {settings.history_url}, and no events. "
            "Name a log's CONFIG, or check --data-dir and --event-log."
        )
    return updating.update(settings, None).history


def _as_scores(name: str, texts: pl.Series) -> Array:
    numbers = texts.cast(pl.Float64, strict=False)
    for text in texts.filter(numbers.is_null()).drop_nulls().unique():
        try:
            as_number(text)
        except ValueError:
            raise InputError(f"--against {name!r}: {text[:80]!r} is not a score. Name a column of numbers.") from None
    return numbers.to_numpy()
