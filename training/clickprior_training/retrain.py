"""Training on the original log and the event log together, and promoting what passes the gate."""

import logging
import time
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats, join
from clickprior.errors import InputError
from clickprior.models import promotion
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings
from clickprior_training import predict as prediction
from clickprior_training import train as training
from clickprior_training.config import Config, parse_config
from clickprior_training.evaluate import gate
from clickprior_training.evaluate.evaluation import Outcomes, outcomes_of
from clickprior_training.history.logged_events import LoggedEvents
from clickprior_training.history.repeats import without
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.rows import Rows
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay.dataset import Dataset
from clickprior_training.replay.replay import CHUNK_ROWS

logger = logging.getLogger("clickprior")
FEWEST_NEW_ROWS = 200
SPLIT = {"validation": 0.1, "test": 0.1}
"""Of the new rows. The test rows are the gate's, and the next retraining learns from them."""


class Outcome(NamedTuple):
    summary: str
    refusals: list[str]
    version: str | None = None


def retrain(
    settings: Settings,
    config: Config | None = None,
    window_seconds: float = 3600.0,
    fresh: bool = False,
    progress: Progress = quiet,
    device: str = "cpu",
) -> Outcome:
    training.set_up(device)
    models = ModelStore(settings.model_store)
    with borrowed(models) as live:
        earlier = parse_config(live.manifest.config)
        config = config or earlier
        if config.log.time is None:
            raise InputError("Retraining needs a log with times, to tell new rows from old. Set [log] time.")
        events, closed_until = LoggedEvents(settings.event_log_url), time.time() - window_seconds

        def read(config: Config) -> tuple[SortedLog, float]:
            """All the rows, and the time of the first that the service logged."""
            logged = SortedLog(events.rows(config.fields, lambda e: e["timestamp"] <= closed_until, window_seconds))
            rows = chain(without(LogReader(config), logged), logged.chunks(0, logged.size, CHUNK_ROWS))
            return SortedLog(rows, progress), logged.first_time

        log, logged_since = read(config)
        first = log.rows_until(live.manifest.learnt_until)
        if (unread := log.size - log.rows_until(live.manifest.read_until)) < FEWEST_NEW_ROWS:
            return Outcome(
                f"Nothing to do: {unread} impressions are newer than version {live.version} and past their "
                f"{window_seconds:g} s window for a click, and retraining needs {FEWEST_NEW_ROWS}.",
                [],
            )
        labels, weights = _labels(log, max(0, first - 200_000), first or log.size)
        usual_rate = float(np.average(labels, weights=weights))
        if stall := gate.stalled(*_labels(log, first, log.size), usual_rate):
            return Outcome(f"Version {live.version} stays live.", stall)

        same_inputs = (config.fields, config.keys) == (earlier.fields, earlier.keys)
        parent = live if same_inputs and config.model == earlier.model and not fresh else None
        gaps = _gaps(log, log.rows_until(logged_since), usual_rate)
        dataset = Dataset(config.changed({"split": SPLIT}), log, first, from_start=parent is None, unlearnt=gaps)
        fitting, curve = training.fit(dataset, config, progress, device, parent)
        metrics = training.finish(fitting, curve, dataset.test.start)
        with training.sealed(fitting, metrics, models, parent.version if parent else None) as candidate:
            new = _outcomes(prediction.scores(candidate, dataset.windows(dataset.test)))
            windows = dataset.windows(dataset.test)
            if not same_inputs:
                own_log = read(prediction.for_model(config, live))[0]
                windows = prediction.replayed(live, own_log, dataset.test, config.counts.delay_seconds)
            old = _outcomes(prediction.scores(live, windows))._replace(weight=new.weight)
            summary = (
                f"On {len(new.label):,} rows that neither has learnt from, log loss is "
                f"{np.average(new.losses, weights=new.weight):.5f} for the candidate, trained "
                f"{'from the live weights' if parent else 'afresh'}, and "
                f"{np.average(old.losses, weights=old.weight):.5f} for version {live.version}."
            )
            if refusals := gate.refusals(new, old):
                return Outcome(summary, refusals)
            version = models.publish(candidate.folder)
    if models.pointer().live != live.version:
        return Outcome(summary, [f"another version went live meanwhile, so {version} was kept but not promoted."])
    promotion.promote(settings, version)
    worse = np.average(new.losses - old.losses, weights=new.weight) > 0
    return Outcome(f"{summary} Promoted{', since the difference is within its noise' * bool(worse)}.", [], version)


def _labels(log: SortedLog, start: int, stop: int) -> tuple[Array, Array]:
    """With their weights."""
    labels, weights = np.hstack(
        [np.empty((2, 0)), *([rows.label, rows.weight] for rows in log.chunks(start, stop, CHUNK_ROWS))]
    )
    return labels, weights


def _gaps(log: SortedLog, first: int, usual_rate: float) -> list[tuple[float, float]]:
    """The periods in which clicks did not reach the service. Their impressions would teach that nobody clicks."""
    silences = gate.silences(*_labels(log, first, log.size), usual_rate)
    gaps = [(log.time_of(first + rows.start), log.time_of(first + rows.stop - 1)) for rows in silences]
    if gaps:
        logger.warning("%d impressions are not learnt from: they came while no clicks did.", sum(map(len, silences)))
    return gaps


def _outcomes(scored: Iterable[tuple[Rows, Floats]]) -> Outcomes:
    return join([outcomes_of(rows, probability) for rows, probability in scored])
