"""Training on the history, and releasing what passes the gate."""

import logging
import time
from functools import partial
from typing import Literal, NamedTuple

from clickprior.counts.keys import Key
from clickprior.errors import InputError, Unavailable
from clickprior.models import promotion
from clickprior.models.loader import borrowed
from clickprior.models.model import Model
from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings
from clickprior.store import with_store
from clickprior.store.metadata import read_metadata
from clickprior_training.config import Config
from clickprior_training.evaluate.evaluation import evaluate_then_learn
from clickprior_training.export import export
from clickprior_training.export.candidate import as_candidate
from clickprior_training.fit.choosing import fit
from clickprior_training.fit.devices import use_device
from clickprior_training.history import content, erasing, syncing, updating
from clickprior_training.history.table import History
from clickprior_training.history.wanted_keys import wanted_keys
from clickprior_training.judging import Verdict, judge
from clickprior_training.planning import FEWEST_NEW_ROWS, Stalled, TooFew, given_config, make_plan
from clickprior_training.progress import Progress, quiet

logger = logging.getLogger("clickprior")
Destination = Literal["live", "canary", "shadow", "none"]


class Options(NamedTuple):
    window_seconds: float = 3600.0
    fresh: bool = False
    force: bool = False  # pass over the gate, but not over a hold
    to: Destination = "live"


USUAL = Options()


class Retrained(NamedTuple):
    summary: str
    refusals: list[str]
    version: str | None = None


def retrain(
    settings: Settings, config: Config | None = None, options: Options = USUAL, progress: Progress = quiet
) -> Retrained:
    use_device(settings.device)
    models = ModelStore(settings.model_store)
    pointer = models.pointer()
    if pointer.hold and options.to in ("live", "canary"):
        reason = f"{pointer.hold.in_words()} Meanwhile, --to shadow or --to none still trains a version."
        return Retrained(f"Version {pointer.live} stays live.", [reason])
    if config and pointer.live is None:
        if options.to in ("canary", "shadow"):
            raise InputError(f"No version is live, so there can be no {options.to}. Leave out --to.")
        history = _updated_history(settings, config, progress, is_first=True)
        return _retrain(settings, history, config, None, options, progress)
    with borrowed(models) as live:
        config = config or given_config(live)
        return _retrain(settings, _updated_history(settings, config, progress), config, live, options, progress)


def _updated_history(settings: Settings, config: Config, progress: Progress, *, is_first: bool = False) -> History:
    """A store that has been filled is brought up to date too, as is the one that a first version will read."""
    if not config.has_times:
        raise InputError("Retraining needs a log with times, to tell new rows from old. Set [log] time.")
    updating.update(settings, config, progress, missing_ok=True)
    _sync_store(settings, wanted_keys(settings) if config.chooses_keys else config.keys, progress, is_first=is_first)
    return History.of(settings)


def _sync_store(settings: Settings, keys: list[Key], progress: Progress, *, is_first: bool = False) -> None:
    try:
        if is_first or with_store(settings, read_metadata):
            syncing.sync_store(settings, keys, progress)
    except Unavailable as error:
        logger.warning("The store was not brought up to date: %s", error)


def _retrain(
    settings: Settings, history: History, config: Config, live: Model | None, options: Options, progress: Progress
) -> Retrained:
    window_seconds = options.window_seconds
    if live and not options.fresh:
        config = config.sized_like(live.features.spec.fields)
    if history.size:
        config = config.sized(partial(content.vector_size, history))
    plan = make_plan(history, config, live, time.time() - window_seconds, window_seconds, options.fresh, options.force)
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
    has_new_keys, config = config.chooses_keys and plan.kept_keys is None, dataset.config
    resumed = export.resume(plan.parent, config, settings.device) if plan.parent else None
    if resumed:
        resumed.forget_users(erasing.erased_users(history))
    fitting = fit(dataset, config, progress, settings.device, resumed)
    metrics = evaluate_then_learn(fitting, dataset.test.start if live else dataset.test.stop)
    with as_candidate(fitting, metrics, models, plan.parent, plan.lineage) as candidate:
        if live:
            verdict = judge(candidate, live, plan, dataset, progress)
        else:
            verdict = Verdict(f"The first version was trained on {dataset.log.size:,} rows.", [])
        summary = f"{verdict.summary} {verdict.waiting}".strip()
        if verdict.refusals or verdict.waiting:
            if not options.force:
                return Retrained(summary + " Waiting for more." * bool(verdict.waiting), verdict.refusals)
            summary = " ".join([summary, *(f"The gate says that {why}" for why in verdict.refusals), "Forced."])
        version = models.publish(candidate.folder)
    if has_new_keys:  # only now, so that a candidate which is refused adds none to the store
        _sync_store(settings, config.keys, progress, is_first=live is None)
    return _release(settings, version, options.to, live, summary)


def _release(settings: Settings, version: str, to: Destination, live: Model | None, summary: str) -> Retrained:
    if to == "none":
        return Retrained(f"{summary} Published, and not put to use.", [], version)
    try:
        reason = promotion.release(settings, version, to, live.version if live else None)
    except Unavailable as error:
        command = "promote" if to == "live" else to
        raise Unavailable(f"{error} Once it is back, run `clickprior models {command} {version}`.") from error
    if reason:
        return Retrained(f"{summary} It is kept as {version}.", [reason])
    return Retrained(f"{summary} {'Promoted' if to == 'live' else f'It is the {to}'}.", [], version)
