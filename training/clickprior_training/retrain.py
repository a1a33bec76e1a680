"""Training on the history, and promoting what passes the gate."""

import logging
import time
from typing import NamedTuple

import numpy as np

from clickprior.arrays import take
from clickprior.counts.keys import with_builtins
from clickprior.errors import InputError, Unavailable
from clickprior.models import promotion
from clickprior.models.loader import borrowed
from clickprior.models.model import Model
from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings
from clickprior.store import with_store
from clickprior.store.metadata import read_metadata
from clickprior_training.config import Config, parse_config
from clickprior_training.evaluate import gate
from clickprior_training.evaluate.evaluation import evaluate_then_learn, served_predictions
from clickprior_training.export import export
from clickprior_training.export.candidate import as_candidate
from clickprior_training.fit.devices import use_device
from clickprior_training.fit.fitting import fit
from clickprior_training.history import erasing, syncing, updating
from clickprior_training.history.table import History
from clickprior_training.planning import FEWEST_NEW_ROWS, Plan, Stalled, TooFew, make_plan
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay.dataset import Dataset
from clickprior_training.replay.scoring import replayed

logger = logging.getLogger("clickprior")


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
    if config and models.pointer().live is None:
        history = _updated_history(settings, config, progress, is_first=True)
        return _retrain(settings, history, config, None, window_seconds, fresh, progress, device)
    with borrowed(models) as live:
        config = config or parse_config(live.manifest.config)
        history = _updated_history(settings, config, progress)
        return _retrain(settings, history, config, live, window_seconds, fresh, progress, device)


def _updated_history(settings: Settings, config: Config, progress: Progress, *, is_first: bool = False) -> History:
    """A store that has been filled is brought up to date too, as is the one that a first version will read."""
    if not config.has_times:
        raise InputError("Retraining needs a log with times, to tell new rows from old. Set [log] time.")
    updating.update(settings, config, progress, missing_ok=True)
    try:
        if is_first or with_store(settings, read_metadata):
            syncing.sync_store(settings, with_builtins(config.keys), progress)
    except Unavailable as error:
        logger.warning("The store was not brought up to date: %s", error)
    return History.of(settings)


def _retrain(
    settings: Settings,
    history: History,
    config: Config,
    live: Model | None,
    window_seconds: float,
    fresh: bool,
    progress: Progress,
    device: str,
) -> Retrained:
    plan = make_plan(history, config, live, time.time() - window_seconds, window_seconds, fresh)
    if isinstance(plan, TooFew):
        newer = f"newer than version {live.version}" if live else "in the history"
        return Retrained(
            f"Nothing to do: {plan.rows} impressions are {newer} and past their "
            f"{window_seconds:g} s window for a click, and retraining needs {FEWEST_NEW_ROWS}.",
            [],
        )
    if isinstance(plan, Stalled):
        return Retrained(f"Version {live.version} stays live." if live else "No version is live.", plan.reasons)

    models, dataset = ModelStore(settings.model_store), plan.dataset(config, progress)
    resumed = export.resume(plan.parent, config, device) if plan.parent else None
    if resumed:
        resumed.forget_users(erasing.erased_users(history))
    fitting = fit(dataset, config, progress, device, resumed)
    metrics = evaluate_then_learn(fitting, dataset.test.start if live else dataset.test.stop)
    with as_candidate(fitting, metrics, models, plan.parent, plan.lineage) as candidate:
        if live:
            verdict = _judge(candidate, live, plan, dataset, progress)
        else:
            verdict = Verdict(f"The first version was trained on {dataset.log.size:,} rows.", [])
        if verdict.refusals:
            return Retrained(verdict.summary, verdict.refusals)
        version = models.publish(candidate.folder)

    if models.pointer().live != (live.version if live else None):
        reason = f"another version went live meanwhile, so {version} was kept but not promoted."
        return Retrained(verdict.summary, [reason])
    try:
        promotion.promote(settings, version)
    except Unavailable as error:
        raise Unavailable(f"{error} Once it is back, run `clickprior models promote {version}`.") from error
    excuse = ", since the difference is within its noise" if verdict.is_worse else ""
    return Retrained(f"{verdict.summary} Promoted{excuse}.", [], version)


class Verdict(NamedTuple):
    summary: str
    refusals: list[str]
    is_worse: bool = False


def _judge(candidate: Model, live: Model, plan: Plan, dataset: Dataset, progress: Progress) -> Verdict:
    """A live version that has learnt the test rows is no fair rival, and the usual click rate stands in for it."""
    new = served_predictions(candidate, dataset.windows(dataset.test))
    if not plan.live_is_rival:
        old = new._replace(probability=np.full_like(new.probability, plan.usual_rate))
    elif (live.features.spec.fields, live.features.keys.names) == (dataset.config.fields, dataset.keys.names):
        old = served_predictions(live, dataset.windows(dataset.test))
    else:
        log = plan.log(live.features.spec.fields, progress)
        opening = plan.opening(live.features.keys, progress)
        windows = replayed(live, log, dataset.test, dataset.config.counts.delay_seconds, opening)
        old = take(served_predictions(live, windows), ~plan.skipped[dataset.test.start : dataset.test.stop])
    learnt_by = "neither has" if plan.live_is_rival else "the candidate has not"
    rival = f"version {live.version}" if plan.live_is_rival else "a constant rate"
    summary = (
        f"On {len(new.label):,} rows that {learnt_by} learnt from, log loss is "
        f"{np.average(new.losses, weights=new.weight):.5f} for the candidate, trained "
        f"{'from the live weights' if plan.parent else 'afresh'}, and "
        f"{np.average(old.losses, weights=new.weight):.5f} for {rival}."
    )
    return Verdict(summary, gate.refusals(new, old), bool(np.average(new.losses - old.losses, weights=new.weight) > 0))
