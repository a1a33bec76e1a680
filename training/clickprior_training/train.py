"""From a config to a published version."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from threadpoolctl import threadpool_limits

from clickprior.attributes.values import token
from clickprior.errors import InputError
from clickprior.models.manifest import METRICS, REPORT, Manifest
from clickprior.models.model import Model
from clickprior.models.model_store import ModelStore
from clickprior_training import ranks
from clickprior_training.config import Config
from clickprior_training.evaluate import report
from clickprior_training.evaluate.evaluation import Metrics, evaluate
from clickprior_training.export import export
from clickprior_training.fit.checkpoints import Checkpoint, Saved
from clickprior_training.fit.fitting import Fitting, most_epochs
from clickprior_training.fit.learner import Learner
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay.dataset import Dataset


class Trained(NamedTuple):
    version: str
    metrics: Metrics


def train(
    config: Config, models: ModelStore, progress: Progress = quiet, device: str = "cpu", checkpoints: Path | None = None
) -> Trained | None:
    """Publish a new version, which goes live only if none is. Under torchrun, the first rank alone does."""
    set_up(device)
    ranks.start()
    progress = progress if ranks.place()[0] == 0 else quiet
    dataset = Dataset(config, log := SortedLog(LogReader(config), progress))
    run = token(repr((config.model_dump(), log.size, log.clicks, log.first_time, log.last_time, ranks.place()[1])))
    saved = Saved(checkpoints and checkpoints / f"{run:x}.npz")
    fitting, curve = fit(dataset, config, progress, device, saved=saved)
    metrics, rank = finish(fitting, curve, log.size), ranks.place()[0]
    ranks.stop()
    if rank:
        return None
    with sealed(fitting, metrics, models) as model:
        version = models.publish(model.folder)
    if (pointer := models.pointer()).live is None:
        models.point(pointer.promoted(version))
    saved.discard()
    return Trained(version, metrics)


def set_up(device: str) -> None:
    if device != "cpu" and not (device.startswith("cuda") and torch.cuda.is_available()):
        raise InputError(
            f"--device {device}: this torch has no such device. Use cpu, or cuda with a CUDA build of torch."
        )
    if device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    # A step is hundreds of small operations, and waking a second thread for each costs more than it saves.
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
        threadpool_limits(1, "blas")


def fit(
    dataset: Dataset,
    config: Config,
    progress: Progress = quiet,
    device: str = "cpu",
    parent: Model | None = None,
    saved: Saved | None = None,
) -> tuple[Fitting, list[Checkpoint]]:
    """Fit on the training rows, afresh or going on from a version."""
    if parent:
        dataset.look_ahead()
        fitting, rows = Fitting(export.resume(parent, config, device), dataset, progress), dataset.train
    else:
        spec, rows = dataset.features(config)
        fitting = Fitting(Learner(spec, config, device), dataset, progress)
        fitting.start_at_base_rate()
    fitting.learner.admit(dataset.tallies)
    # The tables of a parent hold what older rows taught, so there is no second pass to start them afresh.
    epochs = 1 if parent else config.training.max_epochs or most_epochs(len(rows))
    return fitting, fitting.fit(rows, epochs, saved or Saved(None), trained=parent is not None)


def finish(fitting: Fitting, curve: list[Checkpoint], stop: int) -> Metrics:
    """Measure the weights while they have seen no held-out row, then let them learn those before `stop`."""
    dataset = fitting.dataset
    metrics = evaluate(fitting.learner, dataset).model_copy(update={"curve": curve})
    if fitting.learner.config.training.learn_newest:
        fitting.learn_newest(range(dataset.validation.start, stop))
        metrics.learnt_newest = "validation and test" if stop > dataset.validation.stop else "validation"
    return metrics


@contextmanager
def sealed(fitting: Fitting, metrics: Metrics, models: ModelStore, parent: str | None = None) -> Iterator[Model]:
    """The version in a draft folder, loaded and equal to torch."""
    learner, dataset = fitting.learner, fitting.dataset
    last = dataset.log.size if "test" in metrics.learnt_newest else dataset.validation.stop
    manifest = Manifest(
        features=learner.features.spec,
        config=learner.config.model_dump(mode="json"),
        learnt_until=dataset.log.time_of(last - 1),
        read_until=dataset.log.last_time,
        parent=parent,
    )
    with models.draft() as folder:
        export.export(learner, folder, dataset.validation_window)
        manifest.checksums = dict.fromkeys(os.listdir(folder), "")  # loading needs only the names
        export.verify(learner, Model("exact", manifest, folder), dataset.validation_window)
        if learner.config.model.tries_int8:
            from clickprior_training.export.quantising import quantise

            metrics.int8 = quantise(manifest, folder, dataset.validation_window)
            logging.getLogger("clickprior").info("%s", metrics.int8)
        (folder / METRICS).write_text(metrics.model_dump_json(indent=1))
        (folder / REPORT).write_text(report.render(manifest, metrics), "utf-8")
        manifest.write(folder)
        yield Model("candidate", manifest, folder)
