"""The schedule: passes over the training rows, stopped early on the best checkpoint, then calibrated.

Embeddings memorise their rows in a second pass, while the dense weights are still learning. So each pass
starts with fresh tables and keeps the dense weights (Liu et al., 2023).
"""

import copy
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from clickprior.arrays import take
from clickprior.errors import ModelError
from clickprior_training import ranks
from clickprior_training.fit.calibration import fit_platt, log_losses
from clickprior_training.fit.checkpoints import Checkpoint, Position, Saved
from clickprior_training.fit.effects.correction import correct
from clickprior_training.fit.learner import Learner
from clickprior_training.fit.optimiser import Optimiser
from clickprior_training.network.renames import with_current_names
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay import outages, survey
from clickprior_training.replay.dataset import Dataset
from clickprior_training.replay.replay import Window

logger = logging.getLogger("clickprior")
LEAST_GAIN = 2e-4
"""A pass that lowers the validation loss by a smaller share than this is the last."""
GOING_ON_RATE = 0.2
"""Weights that are trained already take steps this much smaller, or a few new rows would only shake them."""
SUDDEN_DOUBT = 0.06
_DIVERGED = "The loss is no longer finite, so nothing was published. Lower [training] learning_rate."


def batch_size(rows: int) -> int:
    """About the square root of the rows: a small log gets enough steps, and a large one is quick."""
    return int(min(max(2 ** round(math.log2(1.25 * math.sqrt(rows))), 32), 4096))


def most_epochs(rows: int) -> int:
    """Four for a small log, three for a million rows, and one from about four million."""
    return min(max(round(math.sqrt(6e6 / rows)), 1), 4)


@contextmanager
def _quick_products() -> Iterator[None]:
    """While learning, matrices are multiplied in bfloat16 where the processor has it. Scores never are."""

    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


class Fitting:
    def __init__(self, learner: Learner, dataset: Dataset, progress: Progress = quiet) -> None:
        self.learner, self.dataset, self.progress = learner, dataset, progress
        self.batch_size = learner.config.training.batch_size or batch_size(len(dataset.train))
        self._step_rows = self.batch_size * ranks.place()[1]
        sample = dataset.sample
        clicks = sample.weight[sample.label > 0]
        self._unit_weight = float(clicks.mean()) if clicks.any() else 1.0

    def start_at_base_rate(self) -> None:
        sample = self.dataset.sample
        clicks, others = sample.weight @ sample.label, sample.weight @ (1 - sample.label)
        with torch.no_grad():
            self.learner.network.bias.fill_(math.log((clicks + 0.5) / (others + 0.5)))

    def optimiser(self, trained: bool = False) -> Optimiser:
        rate = self.learner.config.training.learning_rate * (GOING_ON_RATE if trained else 1)
        return Optimiser(self.learner.network, rate, self.dataset.train.stop / self._step_rows)

    def fit(self, rows: range, epochs: int, saved: Saved, trained: bool = False) -> list[Checkpoint]:
        """Leaves the network at its best checkpoint, calibrated, and returns the learning curve."""
        network, validation, optimiser = self.learner.network, self.dataset.validation_window, self.optimiser(trained)
        at, best = Position(), dict[str, Tensor]()
        if resumed := saved.load():
            at, tensors = resumed
            best = with_current_names(tensors.get("best", {}), network)
            network.load_state_dict(with_current_names(tensors["network"], network))
            for name, own in optimiser.state().items():
                own.copy_(tensors["optimiser"][name])
            logger.info("Going on from a checkpoint in epoch %d.", at.epoch + 1)
        while at.epoch < epochs:
            if at.epoch and not at.windows:
                torch.manual_seed(self.learner.config.training.seed + at.epoch)
                for table in network.tables():
                    table.forget()
            for share in self.one_pass(rows, f"Epoch {at.epoch + 1}", optimiser, at):
                if share is None:
                    saved.save(at, {"network": network.state_dict(), "optimiser": optimiser.state(), "best": best})
                    continue
                with optimiser.averaged():
                    loss = self._calibrate(validation)
                    if all(loss < point.validation_loss for point in at.curve):
                        best = copy.deepcopy(network.state_dict())
                at.curve.append(
                    Checkpoint(epochs=at.epoch + share, training_loss=float(np.mean(at.losses)), validation_loss=loss)
                )
                at.losses.clear()
            earlier = min((point.validation_loss for point in at.curve if point.epochs <= at.epoch), default=math.inf)
            if min(point.validation_loss for point in at.curve) > earlier * (1 - LEAST_GAIN):
                break
            at.epoch, at.windows = at.epoch + 1, 0
        network.load_state_dict(best)
        if self.learner.config.model.effects and not trained:  # a parent's effects do until the newest rows are in
            correct(self.learner, self.dataset.recent(self.dataset.train.stop), validation)
            self._calibrate(validation)
        self._calibrate_outages(validation)
        return at.curve

    def learn_newest(self, rows: range) -> None:
        """One pass over rows that were held out. The slope stays, and the mean is set on the newest rows."""
        torch.manual_seed(self.learner.config.training.seed)
        self.learner.admit(survey.tally(self.dataset.chunks(rows)))
        for _ in self.one_pass(rows, "Newest rows", optimiser := self.optimiser(trained=True), Position()):
            pass
        optimiser.use_average()
        if self.learner.config.model.effects:
            correct(self.learner, self.dataset.recent(rows.stop))
        self._calibrate(newest := self.dataset.newest(rows.stop), slope=float(self.learner.network.calibration[0]))
        since = self.dataset.log.time_of(rows.stop - len(self.dataset.validation))
        self._follow(take(newest, newest.rows.time >= since))
        self._calibrate_outages(newest)

    def one_pass(self, rows: range, name: str, optimiser: Optimiser, at: Position) -> Iterator[float | None]:
        """The rest of one pass. Yields its share halfway and at the end, and None wherever it could resume."""
        learner, network, spans = self.learner, self.learner.network, self.dataset.spans(rows)
        shared, horizon_steps = ranks.SharedTables(list(network.tables())), len(rows) / self._step_rows / 4
        done = sum(map(len, spans[: at.windows]))
        with self.progress(name, len(rows) - done) as advance:
            for span in spans[at.windows :]:
                window = self.dataset.window(span)
                random = np.random.default_rng([learner.config.training.seed, at.epoch, span.start, ranks.place()[0]])
                torch.manual_seed(random.integers(2**62))
                steps = -(-len(span) // self._step_rows)
                for step, chosen in enumerate(np.array_split(random.permutation(len(window.rows.time)), steps)):
                    if not network.training:
                        network.train()
                    with _quick_products():
                        loss = learner.loss(batch := take(window, chosen), self._unit_weight, random)
                        (loss + network.penalty).backward()
                    optimiser.step(shared, horizon_steps)
                    at.losses.append(loss.item() * self._unit_weight / max(batch.rows.weight.sum(), 1e-9))
                    if not math.isfinite(at.losses[-1]):
                        raise ModelError(_DIVERGED)
                    advance(size := len(span) * (step + 1) // steps - len(span) * step // steps)
                    done += size
                    if done == len(rows) or 2 * (done - size) < len(rows) <= 2 * done:
                        shared.share()
                        yield done / len(rows)
                del window
                shared.share()
                at.windows += 1
                yield None

    def _calibrate(self, window: Window, slope: float | None = None) -> float:
        """Fit the network's calibration on these rows, and return their loss under it."""
        rows = window.rows
        own = self.learner.logits(window), self.learner.position_terms(rows), rows.label, rows.weight + 1e-12
        logits, positions, label, weight = map(np.concatenate, zip(*ranks.gather(own), strict=True))
        if not np.isfinite(logits).all():
            raise ModelError(_DIVERGED)
        slope, shift = fit_platt(logits + positions, label, weight, slope)
        loss = float(np.average(log_losses(slope * (logits + positions) + shift, label), weights=weight))
        if positions.any():  # serving has no position, so it gets the one term that suits the log's mix of them
            shift += slope * float(positions.mean())
            shift += fit_platt(slope * logits + shift, label, weight, 1.0)[1]
        self.learner.network.calibration.copy_(torch.tensor([slope, shift]))
        return loss

    def _follow(self, latest: Window) -> None:
        """Move the mean to that of a few rows, if they show beyond doubt that it has changed."""
        calibration, rows = self.learner.network.calibration, latest.rows
        slope, shift = calibration.tolist()
        own = slope * self.learner.logits(latest) + shift, rows.label, rows.weight + 1e-12
        logits, label, weight = map(np.concatenate, zip(*ranks.gather(own), strict=True))
        if len(label):
            calibration[1] += fit_platt(logits, label, weight, 1.0, SUDDEN_DOUBT)[1]

    def _calibrate_outages(self, window: Window) -> None:
        """Give degraded scores the mean that the same rows have with their counts."""
        learner, usual = self.learner, np.empty(0)
        slope, shift = learner.network.calibration.tolist()
        encoders = learner.features.viewer_counts, learner.features.pair_counts
        slopes = learner.network.effects.viewer_slopes, learner.network.effects.pair_slopes
        for index, (_, sample) in enumerate(outages.worsening(window, learner.features, 5000)):
            own = slope * learner.logits(sample) + shift, sample.rows.weight + 1e-12
            logits, weight = map(np.concatenate, zip(*ranks.gather(own), strict=True))
            if index == 0:
                usual = expit(logits.astype(np.float64))
            elif encoders[index - 1].priors:  # the first entry of the first dictionary says that its count is unknown
                slopes[index - 1][0] += fit_platt(logits, usual, weight, 1.0)[1] / slope
