"""The schedule: passes over the training rows, stopped early on the best checkpoint, then calibrated."""

import copy
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from clickprior.arrays import Array, take
from clickprior.counts.tastes import NO_TASTES
from clickprior.errors import ModelError
from clickprior_training.fit import posterior, robustness
from clickprior_training.fit.appeal import fit_appeal
from clickprior_training.fit.batches import Batch, shuffled_batches
from clickprior_training.fit.calibration import fit_platt, log_losses
from clickprior_training.fit.checkpoints import CheckpointFile, Cursor, CurvePoint
from clickprior_training.fit.effects.correction import correct
from clickprior_training.fit.evidence import gain_from_crosses
from clickprior_training.fit.learner import Learner
from clickprior_training.fit.optimiser import Optimiser
from clickprior_training.fit.positions import Placed, fit_slot_terms
from clickprior_training.fit.recipes import Recipe
from clickprior_training.fit.spread import fit_spread
from clickprior_training.fit.table_sync import TableSync
from clickprior_training.parallel import ranks
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay import outages, survey
from clickprior_training.replay.dataset import Dataset, Expectation
from clickprior_training.replay.replay import Window

logger = logging.getLogger("clickprior")
LEAST_GAIN = 2e-4
"""A pass that lowers the validation loss by a smaller share than this is the last."""
FINE_TUNING_RATE = 0.2
"""Weights that are trained already take steps this much smaller, or a few new rows would only shake them."""
SUDDEN_SHIFT_PRIOR_SCALE = 0.06
OUTCLASSED_SHARE = 0.03
_DIVERGED = "The loss is no longer finite, so nothing was published. Lower [training] learning_rate."


@contextmanager
def _quick_products() -> Iterator[None]:
    """While learning, matrices are multiplied in bfloat16 where the processor has it. Scores never are."""

    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


class ValidationDue(NamedTuple):
    """A pass has reached its middle or its end."""

    fraction: float  # of the pass


class WindowDone:
    """A pass is between two windows, where it could be resumed."""


def _from_all_ranks(*columns: Array) -> list[Array]:
    """Each column, with the rows of every rank."""
    return [np.concatenate(pieces) for pieces in zip(*ranks.gather(columns), strict=True)]


def _has_stopped_improving(at: Cursor) -> bool:
    best = min(point.validation_loss for point in at.curve)
    before_this_pass = min((point.validation_loss for point in at.curve if point.epochs <= at.epoch), default=math.inf)
    return best > before_this_pass * (1 - LEAST_GAIN)


class Fitting:
    def __init__(self, learner: Learner, dataset: Dataset, recipe: Recipe, progress: Progress = quiet) -> None:
        self.learner, self.dataset, self.progress = learner, dataset, progress
        asked = learner.config.training
        self.batch_size = asked.batch_size or recipe.batch_size
        self.recipe = recipe
        self._step_rows = self.batch_size * ranks.world_size()
        self.curve: list[CurvePoint] = []
        self.validation_loss = math.inf  # of the finished model
        self.learnt_stop = dataset.validation.stop  # the rows before it have shaped the weights or their calibration
        sample = dataset.sample
        clicks = sample.weight[sample.label > 0]
        self._unit_weight = float(clicks.mean()) if clicks.any() else 1.0

    def start_at_base_rate(self) -> None:
        sample = self.dataset.sample
        clicks, others = sample.weight @ sample.label, sample.weight @ (1 - sample.label)
        with torch.no_grad():
            self.learner.network.bias.fill_(math.log((clicks + 0.5) / (others + 0.5)))

    def optimiser(self, trained: bool = False) -> Optimiser:
        rate = self.learner.config.training.learning_rate * (FINE_TUNING_RATE if trained else 1)
        all_rows = self.dataset.earlier_rows + self.dataset.train.stop
        return Optimiser(self.learner.network, rate, all_rows / self._step_rows, self.recipe)

    def admit(self, rows: range, frequencies: dict[str, survey.TokenFrequencies]) -> float:
        """Make the vocabulary ready for these rows, and return how many seconds of traffic they add."""
        seconds = sum(self.learner.census.pass_time(chunk.time) for chunk in self.dataset.chunks(rows))
        self.learner.update_vocabulary(frequencies, seconds)
        return seconds

    def fit(self, rows: range, checkpoint: CheckpointFile, trained: bool = False) -> None:
        """Leaves the network at the best point of its learning curve, calibrated."""
        network, validation = self.learner.network, self.dataset.validation_window
        optimiser = self.optimiser(trained)
        at, best = self._resume(checkpoint, optimiser)
        ad_vectors = None if trained else posterior.start_ad_vectors(self.learner, self.dataset)
        while at.epoch < self.recipe.epochs:
            if at.epoch and not at.windows:
                torch.manual_seed(self.learner.config.training.seed + at.epoch)
                for table in network.tables():
                    if self.recipe.anneals:
                        table.halve_squares()
                    else:
                        table.forget()
            again = partial(self.dataset.expect, rows) if at.epoch + 1 < self.recipe.epochs else None
            for pause in self.one_pass(rows, f"Epoch {at.epoch + 1}", optimiser, at, again):
                if isinstance(pause, WindowDone):
                    checkpoint.save(at, {"network": network.state_dict(), "optimiser": optimiser.state(), "best": best})
                    continue
                with optimiser.averaged():
                    loss = self._calibrate(validation)
                    if all(loss < point.validation_loss for point in at.curve):
                        best = copy.deepcopy(network.state_dict())
                training_loss = float(np.mean(at.losses))
                at.curve.append(
                    CurvePoint(epochs=at.epoch + pause.fraction, training_loss=training_loss, validation_loss=loss)
                )
                at.losses.clear()
            if not self.recipe.anneals and (_has_stopped_improving(at) or self._is_outclassed(at)):
                break
            at.epoch, at.windows = at.epoch + 1, 0
        self.curve = at.curve
        network.load_state_dict(best)
        tastes = ad_vectors() if ad_vectors else NO_TASTES
        if tastes is not NO_TASTES:
            self.dataset.read_tastes(tastes)
            self.dataset.expect_validation()
        if self.learner.config.model.effects and not trained:  # a parent's effects do until the newest rows are in
            correct(self.learner, self.dataset.recent(self.dataset.train.stop), validation)
        if tastes is not NO_TASTES:
            posterior.add_posterior(self.learner, self.dataset, tastes)
            validation = self.dataset.validation_window
        robustness.fit_unknown_values(self.learner, self.dataset.recent(self.dataset.train.stop))
        self.validation_loss = self._calibrate(validation)
        self._calibrate_outages(validation)
        fit_spread(self.learner, validation)
        robustness.fit_correction(self.learner, validation, held_out=True)
        self._fit_slots(self.dataset.validation.stop, validation)

    def _is_outclassed(self, at: Cursor) -> bool:
        """Whether the first pass has missed crosses so strong that the thorough recipe is sure to do better."""
        if at.epoch or self.recipe.epochs == 1 or self.learner.features.spec.history:
            return False  # a live posterior may yet account for them
        if self.learner.config.model.name == "lr":
            return False
        gain = gain_from_crosses(self.learner, self.dataset.look_ahead(), self.dataset.validation_window)
        return gain.exceeds(OUTCLASSED_SHARE)

    def _resume(self, checkpoint: CheckpointFile, optimiser: Optimiser) -> tuple[Cursor, dict[str, Tensor]]:
        """Restore an interrupted run, if there was one. Returns where to go on from, and the best weights so far."""
        saved = checkpoint.load()
        if saved is None:
            return Cursor(), {}
        at, tensors = saved
        network = self.learner.network
        network.load_state_dict(tensors["network"])
        for name, tensor in optimiser.state().items():
            tensor.copy_(tensors["optimiser"][name])
        logger.info("Going on from a checkpoint in epoch %d.", at.epoch + 1)
        return at, tensors.get("best", {})

    def learn_newest(self, rows: range) -> None:
        """One pass over rows that were held out. The slope stays, and the mean is set on the newest rows."""
        torch.manual_seed(self.learner.config.training.seed)
        self.learnt_stop = rows.stop
        self.dataset.expect(rows)
        self.admit(rows, survey.token_frequencies(self.dataset.chunks(rows)))
        fit_appeal(self.learner, self.dataset, rows.stop)
        optimiser = self.optimiser(trained=True)
        stop = max(rows.stop, self.dataset.known_stop)
        for _ in self.one_pass(rows, "Newest rows", optimiser, Cursor(), partial(self.dataset.expect_recent, stop)):
            pass
        optimiser.use_average()
        recent = self.dataset.recent(stop)
        posterior.renew_ad_vectors(self.learner, self.dataset, rows.stop)
        self.dataset.expect_newest(stop)
        if self.learner.config.model.effects:
            with posterior.without_posterior(self.learner):
                correct(self.learner, recent)
        robustness.fit_unknown_values(self.learner, recent)
        newest = self.dataset.newest(stop)
        self._calibrate(newest, slope=float(self.learner.network.calibration[0]))
        since = self.dataset.log.time_of(stop - self.dataset.size(self.dataset.validation))
        self._follow_sudden_change(take(newest, newest.rows.time >= since))
        self._calibrate_outages(newest)
        robustness.fit_correction(self.learner, newest, held_out=False)
        self._fit_slots(stop, newest)

    def one_pass(
        self, rows: range, name: str, optimiser: Optimiser, at: Cursor, expect_next: Expectation | None = None
    ) -> Iterator[ValidationDue | WindowDone]:
        """The rest of one pass, from `at`, which it moves."""
        seed = self.learner.config.training.seed
        ranges = self.dataset.window_ranges(rows)
        table_sync = TableSync(list(self.learner.network.tables()))
        size, done = self.dataset.size(rows), sum(map(self.dataset.size, ranges[: at.windows]))
        horizon_steps = size / self._step_rows / 4
        windows = map(self.dataset.to_learn, self.dataset.windows(rows, at.windows, expect_next))
        with self.progress(name, size - done) as advance:
            for window_rows in ranges[at.windows :]:
                random = np.random.default_rng([seed, at.epoch, window_rows.start, ranks.rank()])
                torch.manual_seed(random.integers(2**62))
                window_size = self.dataset.size(window_rows)
                steps = math.ceil(window_size / self._step_rows)
                for step, batch in enumerate(shuffled_batches(next(windows), self.learner.features, steps, random)):
                    loss = self._backpropagate(batch)
                    optimiser.step(table_sync, horizon_steps, at.epoch + done / size)
                    if not math.isfinite(loss):
                        raise ModelError(_DIVERGED)
                    at.losses.append(loss)
                    step_rows = window_size * (step + 1) // steps - window_size * step // steps  # all ranks'
                    advance(step_rows)
                    passes_middle = 2 * done < size <= 2 * (done + step_rows)
                    done += step_rows
                    if passes_middle or done == size:
                        table_sync.sync()
                        yield ValidationDue(done / size)
                table_sync.sync()
                at.windows += 1
                yield WindowDone()

    def _backpropagate(self, batch: Batch) -> float:
        """Work out a batch's gradients, and return its mean loss."""
        network = self.learner.network
        if not network.training:
            network.train()
        with _quick_products():
            loss = self.learner.loss(batch, self._unit_weight)
            (loss + network.penalty).backward()
        mean_loss: float = loss.item() * self._unit_weight / max(batch.weight.sum(), 1e-9)
        return mean_loss

    def _calibrate(self, window: Window, slope: float | None = None) -> float:
        """Fit the network's calibration on these rows, and return their loss under it."""
        rows = window.rows
        logits, positions = self.learner.logits(window), self.learner.position_terms(rows)
        logits, positions, label, weight = _from_all_ranks(logits, positions, rows.label, rows.weight + 1e-12)
        if not np.isfinite(logits).all():
            raise ModelError(_DIVERGED)
        slope, shift = fit_platt(logits + positions, label, weight, slope)
        loss = float(np.average(log_losses(slope * (logits + positions) + shift, label), weights=weight))
        if positions.any():  # a score without a position gets the one term that suits the log's mix of them
            shift += slope * float(positions.mean())
            shift += fit_platt(slope * logits + shift, label, weight, 1.0)[1]
        self.learner.network.calibration.copy_(torch.tensor([slope, shift]))
        return loss

    def _fit_slots(self, stop: int, calibrated_on: Window) -> None:
        """Fit the served position terms on the latest rows before `stop`."""
        learner = self.learner
        if not learner.config.has_positions:
            return
        slope, shift = learner.network.calibration.tolist()

        def placed(window: Window) -> Placed:
            logits, rows = slope * learner.logits(window) + shift, window.rows
            return Placed(*_from_all_ranks(logits, rows.position, rows.label, rows.weight))

        recent = placed(self.dataset.recent(stop))
        learner.slot_terms = fit_slot_terms(recent, placed(calibrated_on), slope * learner.stepped_terms)

    def _follow_sudden_change(self, latest: Window) -> None:
        """Move the mean to that of a few rows, if they show beyond doubt that it has changed."""
        calibration, rows = self.learner.network.calibration, latest.rows
        slope, shift = calibration.tolist()
        logits = slope * self.learner.logits(latest) + shift
        logits, label, weight = _from_all_ranks(logits, rows.label, rows.weight + 1e-12)
        if len(label):
            calibration[1] += fit_platt(logits, label, weight, 1.0, SUDDEN_SHIFT_PRIOR_SCALE)[1]

    def _calibrate_outages(self, window: Window) -> None:
        """Give degraded scores the mean that the same rows have with their counts."""
        learner, usual = self.learner, np.empty(0)
        slope, shift = learner.network.calibration.tolist()
        encoders = learner.features.viewer_counts, learner.features.pair_counts
        slopes = learner.network.effects.viewer_slopes, learner.network.effects.pair_slopes
        for index, (_, sample) in enumerate(outages.by_severity(window, learner.features, 5000)):
            logits = slope * learner.logits(sample) + shift
            logits, weight = _from_all_ranks(logits, sample.rows.weight + 1e-12)
            if index == 0:
                usual = expit(logits.astype(np.float64))
            elif encoders[index - 1].priors:  # the first entry of the first dictionary says that its count is unknown
                slopes[index - 1][0] += fit_platt(logits, usual, weight, 1.0)[1] / slope
