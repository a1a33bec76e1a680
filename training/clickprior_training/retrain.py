"""Training on the original log and the event log together, and promoting what passes the gate."""

import time
from typing import NamedTuple

import numpy as np

from clickprior.errors import InputError
from clickprior.models import promotion
from clickprior.models.loader import borrowed
from clickprior.models.manifest import FORMAT_VERSION
from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings
from clickprior_training.config import Config, parse_config
from clickprior_training.evaluate import gate
from clickprior_training.evaluate.evaluation import evaluate_then_learn, served_predictions
from clickprior_training.export import export
from clickprior_training.export.candidate import as_candidate
from clickprior_training.fit.devices import use_device
from clickprior_training.fit.fitting import fit
from clickprior_training.history import stalls
from clickprior_training.history.combined import combine
from clickprior_training.history.logged_events import LoggedEvents
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay.dataset import Dataset
from clickprior_training.replay.scoring import for_model, replayed

FEWEST_NEW_ROWS = 200
SPLIT = {"validation": 0.1, "test": 0.1}
"""Of the new rows. The test rows are the gate's, and the next retraining learns from them."""


class Retrained(NamedTuple):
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
) -> Retrained:
    use_device(device)
    models = ModelStore(settings.model_store)
    with borrowed(models) as live:
        earlier = parse_config(live.manifest.config)
        config = config or earlier
        if config.log.time is None:
            raise InputError("Retraining needs a log with times, to tell new rows from old. Set [log] time.")
        events, closed_until = LoggedEvents(settings.event_log_url), time.time() - window_seconds
        log, logged_since = combine(config, events, closed_until, window_seconds, progress)
        first = log.rows_until(live.manifest.learnt_until)
        if (unread := log.size - log.rows_until(live.manifest.read_until)) < FEWEST_NEW_ROWS:
            return Retrained(
                f"Nothing to do: {unread} impressions are newer than version {live.version} and past their "
                f"{window_seconds:g} s window for a click, and retraining needs {FEWEST_NEW_ROWS}.",
                [],
            )
        usual_rate = stalls.usual_click_rate(log, first)
        if stall := stalls.stalled(*stalls.weighted_labels(log, first, log.size), usual_rate):
            return Retrained(f"Version {live.version} stays live.", stall)

        same_inputs = (config.fields, config.keys) == (earlier.fields, earlier.keys)
        same_model = (config.model, config.log.time_zone) == (earlier.model, earlier.log.time_zone)
        resumable = same_inputs and same_model and live.manifest.format_version == FORMAT_VERSION
        parent = live if resumable and not fresh else None
        # From `first` too, where the tail of a lagging export begins if `train` left one out.
        gaps = stalls.click_gaps(log, min(first, log.rows_until(logged_since)), usual_rate)
        dataset = Dataset(config.changed({"split": SPLIT}), log, first, from_start=parent is None, unlearnt=gaps)
        resumed = export.resume(parent, config, device) if parent else None
        fitting = fit(dataset, config, progress, device, resumed)
        metrics = evaluate_then_learn(fitting, dataset.test.start)
        with as_candidate(fitting, metrics, models, parent.version if parent else None) as candidate:
            new = served_predictions(candidate, dataset.windows(dataset.test))
            windows = dataset.windows(dataset.test)
            if not same_inputs:
                own_log = combine(for_model(config, live), events, closed_until, window_seconds, progress).log
                windows = replayed(live, own_log, dataset.test, config.counts.delay_seconds)
            old = served_predictions(live, windows)._replace(weight=new.weight)
            summary = (
                f"On {len(new.label):,} rows that neither has learnt from, log loss is "
                f"{np.average(new.losses, weights=new.weight):.5f} for the candidate, trained "
                f"{'from the live weights' if parent else 'afresh'}, and "
                f"{np.average(old.losses, weights=old.weight):.5f} for version {live.version}."
            )
            if refusals := gate.refusals(new, old):
                return Retrained(summary, refusals)
            version = models.publish(candidate.folder)
    if models.pointer().live != live.version:
        return Retrained(summary, [f"another version went live meanwhile, so {version} was kept but not promoted."])
    promotion.promote(settings, version)
    worse = np.average(new.losses - old.losses, weights=new.weight) > 0
    return Retrained(f"{summary} Promoted{', since the difference is within its noise' * bool(worse)}.", [], version)
