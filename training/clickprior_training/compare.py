"""Several variants on one split, with the features prepared once."""

import itertools
import time
import timeit
import tomllib
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any, get_args

import numpy as np
from pydantic import BaseModel

from clickprior.arrays import Array, take
from clickprior.errors import InputError
from clickprior.models.model_store import ModelStore
from clickprior_training import train as training
from clickprior_training.config import BackboneName, Config, ModelConfig, TrainingConfig
from clickprior_training.evaluate import evaluation
from clickprior_training.evaluate.evaluation import Metrics, Outcomes, Slice
from clickprior_training.fit.fitting import Fitting
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay.dataset import Dataset

RESAMPLES = 200


class Result(BaseModel):
    name: str
    validation_normalised_entropy: float | None
    slices: dict[str, Slice]
    auc_gain: tuple[float, float] | None = None  # a 95% interval, against the first variant
    log_loss_gain: tuple[float, float] | None = None
    training_seconds: float
    scoring_seconds: float  # of the network, for one request of 100 ads


def variants(config: Config, vary: Sequence[str], cross: bool) -> dict[str, Config]:
    """The config itself, then each change that differs from it."""
    axes = []
    for text in vary or [f"name={','.join(get_args(BackboneName))}"]:
        key, _, values = text.removeprefix("model.").removeprefix("training.").partition("=")
        if not values or key not in {*ModelConfig.model_fields, *TrainingConfig.model_fields}:
            known = ", ".join([*ModelConfig.model_fields, *TrainingConfig.model_fields])
            raise InputError(f"--vary {text}: write KEY=VALUE,VALUE, where KEY is one of {known}.")
        axes.append([(key, value.strip()) for value in values.split(",")])
    found = {f"as configured ({config.model.name})": config}
    for changes in itertools.product(*axes) if cross else ([change] for axis in axes for change in axis):
        tables: dict[str, dict[str, Any]] = {"model": {}, "training": {}}
        for key, value in changes:
            tables["model" if key in ModelConfig.model_fields else "training"][key] = _value(key, value)
        if (variant := config.changed(tables)) not in found.values():
            found[" ".join(f"{key}={value}" for key, value in changes)] = variant
    return found


def _value(key: str, text: str) -> Any:
    if key in ("counts", "hidden"):
        return [_value("", part) for part in text.split("+") if part != "none"]
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def compare(
    config: Config, chosen: dict[str, Config], seeds: int = 1, progress: Progress = quiet, device: str = "cpu"
) -> list[Result]:
    training.set_up(device)
    dataset = Dataset(config, SortedLog(LogReader(config), progress), kept_rows=1_500_000)
    dataset.prepare()
    results, resamples = [], []
    with progress("Comparing", len(chosen) * seeds) as advance:
        for name, variant in chosen.items():
            runs, drawn = [], []
            for seed in range(variant.training.seed, variant.training.seed + seeds):
                result, found = _run(name, variant.changed({"training": {"seed": seed}}), dataset, device)
                runs.append(result.model_dump())
                drawn.append(bootstrap(found))
                advance(1)
            results.append(result := Result.model_validate(_mean(runs)))
            resamples.append(np.mean(drawn, axis=0))
            if len(results) > 1 and result.slices["all"].auc is not None:
                result.auc_gain, result.log_loss_gain = map(
                    tuple, np.nanquantile(resamples[-1] - resamples[0], [0.025, 0.975], axis=0).T.tolist()
                )
    return results


def _run(name: str, config: Config, dataset: Dataset, device: str) -> tuple[Result, Outcomes]:
    started = time.perf_counter()
    fitting, _ = training.fit(dataset, config, device=device)
    seconds, learner, window = time.perf_counter() - started, fitting.learner, dataset.validation_window
    validation = evaluation.measure(evaluation.outcomes_of(window.rows, learner.probabilities(window)))
    found = evaluation.held_out(learner, dataset)
    return Result(
        name=name,
        validation_normalised_entropy=validation.normalised_entropy,
        slices=evaluation.slices(found, dataset),
        training_seconds=seconds,
        scoring_seconds=_scoring_seconds(fitting),
    ), found


def _scoring_seconds(fitting: Fitting) -> float:
    window = fitting.dataset.validation_window
    rows, readings = take(window, np.arange(100) % len(window.rows.time))
    readings = readings._replace(history=readings.history[:1], history_counts=readings.history_counts[:1])
    blank = Metrics(evaluated_on="", rows={}, slices={})
    with TemporaryDirectory() as folder, training.sealed(fitting, blank, ModelStore(folder)) as model:
        viewer = take(rows.viewer, slice(1))
        owners, pair_counts = model.inputs(viewer, rows.ad, readings)[:2]
        rest = owners, model.ad_tower(rows.ad), np.arange(100), pair_counts
        runs = timeit.repeat(lambda: model.combine(model.viewer_tower(viewer, readings), *rest), number=1, repeat=200)
        return float(np.median(runs))


def _mean(values: list[Any]) -> Any:
    if isinstance(values[0], dict):
        return {key: _mean([value[key] for value in values]) for key in values[0]}
    return float(np.mean(values)) if isinstance(values[0], float) else values[0]


def bootstrap(found: Outcomes) -> Array:
    """AUC and log loss [RESAMPLES, 2] with users drawn again. The draws are the same for every variant."""
    _, users = np.unique(
        np.where(found.user == 0, np.arange(len(found.user), dtype=np.uint64), found.user), return_inverse=True
    )
    scores, ranks = np.unique(found.probability, return_inverse=True)
    random, losses, drawn = np.random.default_rng(0), found.losses, []
    for _ in range(RESAMPLES):
        weight = found.weight * random.poisson(1, users.max() + 1)[users]
        clicks, others = (np.bincount(ranks, weight * side, len(scores)) for side in (found.label, 1 - found.label))
        with np.errstate(invalid="ignore"):
            auc = clicks @ (np.cumsum(others) - others / 2) / (clicks.sum() * others.sum())
            drawn.append((auc, weight @ losses / weight.sum()))
    return np.array(drawn)
