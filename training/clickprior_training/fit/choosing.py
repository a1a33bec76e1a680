"""Fitting a model by the recipe that suits its log."""

import logging

from clickprior.counts.tastes import NO_TASTES
from clickprior_training.config import Config
from clickprior_training.fit.appeal import fit_appeal
from clickprior_training.fit.checkpoints import CheckpointFile
from clickprior_training.fit.evidence import gain_from_crosses
from clickprior_training.fit.fitting import Fitting
from clickprior_training.fit.learner import Learner
from clickprior_training.fit.recipes import PRECISION, Recipe, quiet_recipe, thorough_recipe
from clickprior_training.fit.rescaling import rescale
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay.dataset import Dataset

logger = logging.getLogger("clickprior")
LEAST_SHARE, LEAST_SHARE_AGAIN = 0.003, 0.02
"""Crosses that would take this share off the validation loss are worth a second training, and then a third."""
OVERFITTING_SHARE, PRECISION_STEP = 0.001, 4
NO_CHECKPOINT = CheckpointFile(None)


def fit(
    dataset: Dataset,
    config: Config,
    progress: Progress = quiet,
    device: str = "cpu",
    parent: Learner | None = None,
    checkpoint: CheckpointFile = NO_CHECKPOINT,
) -> Fitting:
    """Fit on the training rows, afresh or going on from a parent, which this changes."""
    if parent:
        return _go_on(parent, dataset, progress, checkpoint)
    size, most_epochs = dataset.size(dataset.train), config.training.max_epochs
    best = fit_afresh(dataset, config, quiet_recipe(size, most_epochs), progress, device, checkpoint)
    dataset.expect(dataset.test)
    if config.model.name == "lr" or not _has_missed_crosses(best, LEAST_SHARE):
        return best
    logger.info("The validation rows show crosses that the network has missed, so it is trained again, for longer.")

    def attempt(precision: float) -> Fitting:
        return fit_afresh(dataset, config, thorough_recipe(size, most_epochs, precision), progress, device, checkpoint)

    fittings = [best, thorough := attempt(PRECISION)]
    if _has_missed_crosses(thorough, LEAST_SHARE_AGAIN):
        fittings.append(attempt(PRECISION / PRECISION_STEP))
    elif _has_overfitted(thorough):
        fittings.append(attempt(PRECISION * PRECISION_STEP))
    best = min(fittings, key=lambda fitting: fitting.validation_loss)
    losses = ", ".join(f"{fitting.validation_loss:.5f} for {fitting.recipe.name}" for fitting in fittings)
    logger.info("Validation loss is %s. The recipe %s is kept.", losses, best.recipe.name)
    dataset.read_tastes(best.learner.features.tastes)
    return best


def _has_overfitted(fitting: Fitting) -> bool:
    """Ever smaller steps should end at the lowest loss."""
    losses = [point.validation_loss for point in fitting.curve]
    return losses[-1] > min(losses) * (1 + OVERFITTING_SHARE)


def _has_missed_crosses(fitting: Fitting, least_share: float) -> bool:
    dataset = fitting.dataset
    return gain_from_crosses(fitting.learner, dataset.look_ahead(), dataset.validation_window).exceeds(least_share)


def fit_afresh(
    dataset: Dataset,
    config: Config,
    recipe: Recipe,
    progress: Progress = quiet,
    device: str = "cpu",
    checkpoint: CheckpointFile = NO_CHECKPOINT,
) -> Fitting:
    dataset.read_tastes(NO_TASTES)
    spec, rows = dataset.features(config)
    dataset.expect_validation()
    dataset.expect(rows)
    fitting = Fitting(Learner(spec, config, device), dataset, recipe, progress)
    if recipe.anneals:
        fitting.learner.network.start_loud(recipe.dropout)
    fitting.start_at_base_rate()
    fitting.admit(dataset.train, dataset.frequencies)
    fit_appeal(fitting.learner, dataset, dataset.train.stop)
    fitting.fit(rows, checkpoint.of(recipe.name))
    return fitting


def _go_on(parent: Learner, dataset: Dataset, progress: Progress, checkpoint: CheckpointFile) -> Fitting:
    """A parent's tables hold what older rows taught, so there is no second pass to start them afresh."""
    dataset.look_ahead()
    if dataset.log.time_of(dataset.validation.stop - 1) // 86_400 > parent.census.until // 86_400:
        rescale(parent, dataset)
    dataset.read_tastes(parent.features.tastes)
    fitting = Fitting(parent, dataset, quiet_recipe(dataset.size(dataset.train), most_epochs=1), progress)
    seconds = fitting.admit(dataset.train, dataset.frequencies)
    for table in parent.network.tables():
        table.age(seconds)
    fitting.fit(dataset.train, checkpoint, trained=True)
    return fitting
