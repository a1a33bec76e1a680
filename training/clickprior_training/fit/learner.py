"""A network with its features: what turns rows into logits, and grows with new ids."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from clickprior.arrays import Array, Tokens, take
from clickprior.features.inputs import Features, FeatureSpec, Inputs
from clickprior.features.vocabulary import Vocabulary
from clickprior.models.positions import SlotTerms
from clickprior_training.config import Config
from clickprior_training.fit.batches import Batch
from clickprior_training.fit.census import Census, Seating
from clickprior_training.logs.rows import Rows
from clickprior_training.network.inputs import InputTensors
from clickprior_training.network.network import Network
from clickprior_training.parallel import ranks, threads
from clickprior_training.replay import survey
from clickprior_training.replay.replay import Window

PREDICT_ROWS, MEAN_VIEWER_ROWS = 1024, 2048
POSITION_SCALE = 10
"""The position terms have far to go, and steps are sized for the many small weights."""


class Learner:
    def __init__(self, spec: FeatureSpec, config: Config, device: str = "cpu") -> None:
        torch.manual_seed(config.training.seed)
        self.config = config
        self.features = Features(spec, Vocabulary.empty())
        self.network = Network(self.features, config.model).to(device).eval()
        self.slot_terms: list[float] = []  # as they are served: fitted last, on top of the calibration
        self.census = Census()
        week = np.unique(spec.calendar.week) if spec.calendar.parts else np.empty(0, np.uint64)
        self._calendar = Seating(week, np.arange(1, len(week) + 1))  # for good, in the first rows of the categories

    def update_vocabulary(self, frequencies: dict[str, survey.TokenFrequencies], seconds: float) -> None:
        """For rows that are about to be learnt, and that span so many seconds: new tokens get rows, dead ones go."""
        for name in survey.TABLES:
            self.census.note(name, *frequencies[name].totals(), seconds)
        self._reseat()
        for name, ids in self.network.ids.items():
            tokens, counts = frequencies[name].totals()
            ids.frequency[self.features.vocabulary.rows(tokens)] += torch.from_numpy(counts).to(ids.frequency)
            ids.frequency[0] = 0

    def forget_users(self, tokens: Tokens) -> None:
        self.census.remove("users", tokens)
        self._reseat()

    def _reseat(self) -> None:
        """Make the vocabulary and the tables follow the census."""
        model, network, old = self.config.model, self.network, self.features.vocabulary
        seatings, sizes = [self._calendar], network.sizes
        for name in survey.TABLES:
            first = 1 + len(self._calendar.rows) * (name == "categories")
            seating = self.census.seat(name, old, range(first, model.max_rows + 1), model.min_count)
            vacant = np.setdiff1d(np.arange(first, sizes[name]), old.rows(seating.tokens))
            network.vacate(name, torch.from_numpy(vacant).to(network.device))
            sizes[name] = max(sizes[name], first, 1 + int(seating.rows.max(initial=0)))
            seatings.append(seating)
        self.features.vocabulary = Vocabulary.of(*map(np.concatenate, zip(*seatings, strict=True)))
        network.grow(sizes)

    def loss(self, batch: Batch, unit_weight: float) -> Tensor:
        """Summed over the batch."""
        network, weights = self.network, (batch.weight / unit_weight).astype(np.float32)
        label, weight, position = (
            torch.from_numpy(column).to(network.device)
            for column in (batch.label, weights, batch.position.astype(np.int64))
        )
        logit = network(InputTensors.of(batch.inputs, network.device))
        if self.config.has_positions:
            logit = logit + network.positions.index_select(0, position) * POSITION_SCALE
        return torch.nn.functional.binary_cross_entropy_with_logits(logit, label, weight, reduction="sum")

    def inputs(self, window: Window, *, all_measured: bool = False) -> Inputs:
        rows = window.rows
        inputs = self.features.inputs(rows.viewer, rows.ad, rows.pair, rows.time, window.readings)
        if all_measured:
            return inputs._replace(pair_counts=self.features.of_pairs(window.readings, all_measured=True))
        return inputs

    def logits(self, window: Window) -> Array:
        """Before calibration and correction, and without the position term."""
        return self._in_batches(self.network, window)

    def logits_and_appeals(self, inputs: Inputs) -> tuple[Array, Array]:
        """For `over_batches`. An appeal is the part of a logit that the ad's content gives everyone."""
        network, tensors = self.network, InputTensors.of(inputs, self.network.device)
        logits = network(tensors)
        appeals = network.appeal(tensors.ad).squeeze(1) if network.appeal else torch.zeros_like(logits)
        return logits.cpu().numpy(), appeals.cpu().numpy()

    def over_batches[Result](
        self, function: Callable[[Rows, Inputs], Result], window: Window, *, all_measured: bool = False
    ) -> list[Result]:
        """Unlike learning, this can use every core. A window without rows is one batch."""

        @torch.no_grad()
        def of_batch(start: int) -> Result:
            batch = take(window, slice(start, start + PREDICT_ROWS))
            return function(batch.rows, self.inputs(batch, all_measured=all_measured))

        self.network.eval()
        starts = range(0, len(window.rows.time) or 1, PREDICT_ROWS)
        return list(threads.mapped(of_batch, starts, max(1, threads.cores() // torch.get_num_threads())))

    def _in_batches(
        self, function: Callable[[InputTensors], Tensor], window: Window, *, all_measured: bool = False
    ) -> Array:
        def of_batch(_: Rows, inputs: Inputs) -> Array:
            return function(InputTensors.of(inputs, self.network.device)).cpu().numpy()

        if not len(window.rows.time):
            return np.empty(0, np.float32)
        return np.concatenate(self.over_batches(of_batch, window, all_measured=all_measured))

    @torch.no_grad()
    def set_mean_viewer(self, window: Window) -> None:
        """From the first rows of a shuffled window."""
        network = self.network.eval()
        inputs = InputTensors.of(self.inputs(take(window, slice(MEAN_VIEWER_ROWS)), all_measured=True), network.device)
        words = inputs.viewer.words, inputs.ad.words
        pair = network.pair_vectors(inputs.pair, inputs.pair_counts * (1 - network.shared_entries), words)
        assert pair is not None
        for mean, values in (
            (network.mean_viewer, network.viewer_vectors(inputs.viewer, inputs.live)),
            (network.mean_viewer_effects, network.effects.viewer(inputs.viewer, inputs.live, network.bias)),
            (network.mean_pair, pair),
        ):
            mean.copy_(ranks.gather(values.mean(0, keepdim=True).cpu())[0])

    def viewer_deviations(self, window: Window) -> Array:
        """How far each row's logit is from that of its ad for the mean viewer."""
        return self._in_batches(self.network.served, window, all_measured=True)

    @property
    def stepped_terms(self) -> Array:
        """[POSITIONS]: what gradient steps have found each position to add to the logit, before calibration."""
        terms: Array = self.network.positions.detach().cpu().numpy()
        return terms * POSITION_SCALE

    def position_terms(self, rows: Rows) -> Array:
        terms: Array = self.stepped_terms[rows.position]
        return terms

    def placed_probabilities(self, window: Window) -> Array:
        """For each row's own position."""
        return SlotTerms(self.slot_terms).place(self.probabilities(window), window.rows.slots)

    def probabilities(self, window: Window) -> Array:
        """For the log's average slot."""
        return self._in_batches(lambda inputs: torch.sigmoid(self.network.served(inputs)), window)
