"""Training on the original log and the event log together, and promoting what passes the gate."""

import time
from itertools import chain
from typing import NamedTuple

import numpy as np

from clickprior.core.arrays import join
from clickprior.errors import InputError
from clickprior.live import promotion
from clickprior.models.loader import borrowed
from clickprior.models.model import Model
from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings
from clickprior_training import gate, prediction, training
from clickprior_training.config import Config, parse_config
from clickprior_training.dataset import Dataset
from clickprior_training.evaluation import Outcomes, outcomes_of
from clickprior_training.logs.logged_events import LoggedEvents
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.rows import identities, without
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay import CHUNK_ROWS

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

        def read(config: Config) -> SortedLog:
            logged = SortedLog(events.rows(config.fields, lambda e: e["timestamp"] <= closed_until, window_seconds))
            known = [np.empty(0, np.uint64), *map(identities, logged.chunks(0, logged.size, CHUNK_ROWS))]
            original = without(LogReader(config), np.concatenate(known))
            return SortedLog(chain(original, logged.chunks(0, logged.size, CHUNK_ROWS)), progress)

        log = read(config)
        first = log.rows_until(live.manifest.learnt_until)
        if (unread := log.size - log.rows_until(live.manifest.read_until)) < FEWEST_NEW_ROWS:
            return Outcome(
                f"Nothing to do: {unread} impressions are newer than version {live.version} and past their "
                f"{window_seconds:g} s window for a click, and retraining needs {FEWEST_NEW_ROWS}.",
                [],
            )
        if stall := _stalled(log, first):
            return Outcome(f"Version {live.version} stays live.", stall)

        same_inputs = (config.fields, config.keys) == (earlier.fields, earlier.keys)
        parent = live if same_inputs and config.model == earlier.model and not fresh else None
        dataset = Dataset(config.changed({"split": SPLIT}), log, first, from_start=parent is None)
        fitting, curve = training.fit(dataset, config, progress, device, parent)
        metrics = training.finish(fitting, curve, dataset.test.start)
        live_log = log if config.fields == earlier.fields else read(prediction.for_model(config, live))
        with training.sealed(fitting, metrics, models, parent.version if parent else None) as candidate:
            new, old = _judge(candidate, log, dataset), _judge(live, live_log, dataset)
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
    return Outcome(
        f"{summary} Promoted{', since the difference is within one standard error' * bool(worse)}.", [], version
    )


def _stalled(log: SortedLog, first: int) -> list[str]:
    def labels(start: int, stop: int) -> np.ndarray:
        return np.hstack([[rows.label, rows.weight] for rows in log.chunks(start, stop, CHUNK_ROWS)])

    before, new = labels(max(0, first - 200_000), first or log.size), labels(first, log.size)
    return gate.stalled(new[0], new[1], float(np.average(before[0], weights=before[1])))


def _judge(model: Model, log: SortedLog, dataset: Dataset) -> Outcomes:
    scored = prediction.scores(model, log, dataset.test, dataset.config.counts.delay_seconds)
    return join([outcomes_of(rows, probability) for rows, probability in scored])
