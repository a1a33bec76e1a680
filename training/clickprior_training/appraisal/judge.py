"""Scoring a source's rows with each version, and comparing the scores."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, take
from clickprior.errors import InputError
from clickprior.models.model import Model
from clickprior_training.appraisal.sources import Question, Source
from clickprior_training.config import Config
from clickprior_training.evaluate.comparison import Contender, Evaluation, Group, compare, verdicts
from clickprior_training.evaluate.evaluation import Predictions, reliability, served_predictions
from clickprior_training.evaluate.grouping import groups
from clickprior_training.logs.lag import complete_rows
from clickprior_training.logs.sorted_log import RUN_ROWS, SortedLog
from clickprior_training.logs.times import moment
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay.replay import Window
from clickprior_training.replay.scoring import replayed
from clickprior_training.starting import Notice, starting_point


class Scored(NamedTuple):
    """One version's, in time order."""

    predictions: Predictions
    places: Array  # of the rows in the source
    times: Array
    notices: list[Notice]


def judge(source: Source, models: Sequence[Model], question: Question, progress: Progress = quiet) -> Evaluation:
    """Differences are against the other model's column if there is one, or else against the first version."""
    contenders, notices = [], list(source.notices)
    for model in models:
        scored = _score(source, model, progress)
        contenders.append(Contender(model.version, scored.predictions))
        notices += scored.notices
    judged = scored.predictions.weight > 0
    if source.against is not None:
        other = Contender(
            f"column {question.against!r}", scored.predictions._replace(probability=source.against[scored.places])
        )
        contenders.insert(0, other)
        has_score = np.isfinite(other.predictions.probability)
        if not has_score.all():
            notices.append(
                Notice(f"{(~has_score).sum():,} rows have no score in {other.name}, and are left out for all.")
            )
        judged &= has_score
    if not judged.any():
        lacking = f"a score in {question.against!r} and " if question.against else ""
        raise InputError(f"{source.name}: no row has {lacking}a weight above 0, so there is nothing to judge.")
    contenders = [Contender(name, take(predictions, judged)) for name, predictions in contenders]
    if not contenders[0].gives_probabilities:
        notices.append(
            Notice(f"The scores in {contenders[0].name} are not all from 0 to 1, so only their order is judged.")
        )

    times = scored.times[judged]
    learnt = {model.version: int(np.count_nonzero(times <= model.manifest.learnt_until)) for model in models}
    notices += _warnings_of_learnt_rows(source.config, learnt, len(times))
    overall = compare("all", contenders)
    return Evaluation(
        evaluated_at=time.time(),
        rows_from=source.name,
        period=(times[0], times[-1]) if source.config.has_times else None,
        notices=list(dict.fromkeys(map(str, notices))),
        learnt_rows=learnt,
        verdicts=verdicts(overall.models),
        overall=overall,
        by={name: _sliced(source, name, scored.places[judged], contenders, progress) for name in source.by},
        reliability={own.name: reliability(own.predictions) for own in contenders if own.gives_probabilities},
    )


def _score(source: Source, model: Model, progress: Progress) -> Scored:
    log, delay_seconds = SortedLog(source.rows(model), progress), source.config.counts.delay_seconds
    start = starting_point(source.history, model, log, delay_seconds, progress, is_export=source.is_export)
    with progress("Scoring", log.size) as advance:
        windows = replayed(model, log, range(log.size), delay_seconds, start.opening)
        predictions = served_predictions(model, _advancing(windows, advance))
    places, times = np.empty(log.size, np.int64), np.empty(log.size)
    for first, rows in zip(range(0, log.size, RUN_ROWS), log.chunks(0, log.size, RUN_ROWS), strict=True):
        places[first : first + RUN_ROWS] = rows.number
        times[first : first + RUN_ROWS] = rows.time
    notices = [start.notice]
    if (complete := complete_rows(log)) < log.size:
        text = (
            f"The newest {log.size - complete:,} rows, from {moment(times[complete])} on, have few or no clicks, "
            "as if theirs had not come yet. They are judged as they are, so every model seems to predict too many."
        )
        notices.append(Notice(text, is_warning=True))
    return Scored(predictions, places, times, notices)


def _advancing(windows: Iterable[Window], advance: Callable[[int], None]) -> Iterator[Window]:
    for window in windows:
        yield window
        advance(len(window.rows.time))


def _warnings_of_learnt_rows(config: Config, learnt: dict[str, int], rows: int) -> list[Notice]:
    if not config.has_times:
        return [Notice("Without times, rows that a version has learnt cannot be told from new ones.", is_warning=True)]
    texts = [
        f"{count:,} of the {rows:,} rows are from the period that version {version} has learnt, or before it. "
        "Its figures are too good if it was trained on them."
        for version, count in learnt.items()
        if count
    ]
    return [Notice(text, is_warning=True) for text in texts]


def _sliced(source: Source, name: str, places: Array, contenders: list[Contender], progress: Progress) -> list[Group]:
    found = groups(source.by[name].gather(places), is_category=_is_category(source.config, name))
    compared = []
    with progress("Slicing", len(found)) as advance:
        for group in found:
            compared.append(compare(group.name, contenders, group.rows))
            advance(1)
    return compared


def _is_category(config: Config, name: str) -> bool:
    """Ids and categories may be written as numbers, but ranges of them mean nothing."""
    categories = [category for group in config.groups.values() for category in group.categories]
    known = {"user_id", "ad_id", config.user.id, config.ad.id, *categories}
    return name in known or name.partition(".")[2] in known
