"""Several variants on one split, with the features prepared once."""

import time
from typing import Any

import numpy as np
from pydantic import BaseModel

from clickprior_training.config import Config
from clickprior_training.evaluate import evaluation
from clickprior_training.evaluate.bootstrap import bootstrap
from clickprior_training.evaluate.evaluation import Predictions, Slice
from clickprior_training.export.timing import scoring_seconds
from clickprior_training.fit.choosing import fit
from clickprior_training.fit.devices import use_device
from clickprior_training.keys.choosing import with_chosen_keys
from clickprior_training.logs.lag import drop_lagging_tail
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay.dataset import Dataset


class Result(BaseModel):
    name: str
    validation_normalised_entropy: float | None
    slices: dict[str, Slice]
    auc_gain: tuple[float, float] | None = None  # a 95% interval, against the first variant
    log_loss_gain: tuple[float, float] | None = None
    training_seconds: float
    scoring_seconds: float  # of the network, for one request of 100 ads


def compare(
    config: Config, chosen: dict[str, Config], seeds: int = 1, progress: Progress = quiet, device: str = "cpu"
) -> list[Result]:
    use_device(device)
    reader = LogReader(config)
    config, log = reader.config, SortedLog(reader, progress)
    chosen = {name: variant.sized_like(config.fields) for name, variant in chosen.items()}
    drop_lagging_tail(log)
    if config.chooses_keys:
        config = with_chosen_keys(config, log)
        chosen = {name: variant.with_keys(config.keys) for name, variant in chosen.items()}
    dataset = Dataset(config, log, kept_rows=1_500_000)
    dataset.prepare()
    results, resamples = [], []
    with progress("Comparing", len(chosen) * seeds) as advance:
        for name, variant in chosen.items():
            runs, drawn = [], []
            for seed in range(variant.training.seed, variant.training.seed + seeds):
                result, predictions = _run(name, variant.changed({"training": {"seed": seed}}), dataset, device)
                runs.append(result.model_dump())
                drawn.append(bootstrap(predictions))
                advance(1)
            results.append(result := Result.model_validate(_mean(runs)))
            resamples.append(np.mean(drawn, axis=0))
            if len(results) > 1 and result.slices["all"].auc is not None:
                result.auc_gain, result.log_loss_gain = map(
                    tuple, np.nanquantile(resamples[-1] - resamples[0], [0.025, 0.975], axis=0).T.tolist()
                )
    return results


def _run(name: str, config: Config, dataset: Dataset, device: str) -> tuple[Result, Predictions]:
    started = time.perf_counter()
    fitting = fit(dataset, config, device=device)
    seconds, learner, window = time.perf_counter() - started, fitting.learner, dataset.validation_window
    validation = evaluation.measure(evaluation.predictions_of(window.rows, learner.placed_probabilities(window)))
    predictions = evaluation.held_out(learner, dataset)
    return Result(
        name=name,
        validation_normalised_entropy=validation.normalised_entropy,
        slices=evaluation.slices(predictions, dataset),
        training_seconds=seconds,
        scoring_seconds=scoring_seconds(fitting),
    ), predictions


def _mean(values: list[Any]) -> Any:
    if isinstance(values[0], dict):
        return {key: _mean([value[key] for value in values]) for key in values[0]}
    return float(np.mean(values)) if isinstance(values[0], float) else values[0]
