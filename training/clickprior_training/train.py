"""From a config to a published version."""

from pathlib import Path
from typing import NamedTuple

from clickprior.attributes.values import token
from clickprior.models.manifest import Lineage
from clickprior.models.model_store import ModelStore
from clickprior_training.config import Config
from clickprior_training.evaluate.evaluation import Metrics, evaluate_then_learn
from clickprior_training.export.candidate import as_candidate
from clickprior_training.fit.checkpoints import CheckpointFile
from clickprior_training.fit.choosing import fit
from clickprior_training.fit.devices import use_device
from clickprior_training.keys.choosing import with_chosen_keys
from clickprior_training.logs.changing import warn_of_changing_columns
from clickprior_training.logs.lag import drop_lagging_tail
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.parallel import ranks
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay.dataset import Dataset


class Trained(NamedTuple):
    version: str
    metrics: Metrics


def train(
    config: Config, models: ModelStore, progress: Progress = quiet, device: str = "cpu", checkpoints: Path | None = None
) -> Trained | None:
    """Publish a new version, which goes live only if none is. Under torchrun, the first rank alone does."""
    use_device(device)
    ranks.start()
    is_first_rank = ranks.rank() == 0
    progress = progress if is_first_rank else quiet
    reader = LogReader(config)
    config, log = reader.config, SortedLog(reader, progress)
    drop_lagging_tail(log)
    lineage = Lineage(founding_rows=log.size, chose_keys=config.chooses_keys)
    if config.chooses_keys:
        config = ranks.gather(with_chosen_keys(config, log) if is_first_rank else config)[0]
    dataset = Dataset(config, log)
    warn_of_changing_columns(config, next(dataset.chunks(dataset.train)))
    run = token(repr((config.model_dump(), log.size, log.clicks, log.first_time, log.last_time, ranks.world_size())))
    checkpoint = CheckpointFile(checkpoints and checkpoints / f"{run:x}.npz")
    fitting = fit(dataset, config, progress, device, checkpoint=checkpoint)
    metrics = evaluate_then_learn(fitting, log.size)
    ranks.stop()
    if not is_first_rank:
        return None
    with as_candidate(fitting, metrics, models, lineage=lineage) as model:
        version = models.publish(model.folder)
    models.change(lambda pointer: pointer if pointer.live else pointer.promoted(version))
    checkpoint.discard()
    return Trained(version, metrics)
