"""How good a model is, on rows that it has not learnt from."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic import BaseModel
from scipy.special import expit, logit, xlogy
from sklearn.metrics import roc_auc_score

from clickprior.arrays import Array, Tokens, join, take
from clickprior.models.model import Model
from clickprior_training.fit.calibration import log_losses
from clickprior_training.fit.checkpoints import CurvePoint
from clickprior_training.fit.fitting import Fitting
from clickprior_training.fit.learner import Learner
from clickprior_training.logs.rows import Rows
from clickprior_training.parallel import ranks
from clickprior_training.replay import outages
from clickprior_training.replay.dataset import Dataset, Expectation
from clickprior_training.replay.replay import Window
from clickprior_training.replay.scoring import scores

EVALUATED_ROWS = 1_000_000
"""More test rows than this are thinned evenly."""
WARM_ROWS = 10
"""An id with this many training rows is warm, one with fewer is infrequent, and one with none is new."""
HANDFUL = 30
"""A figure from fewer users or clicks than this is mostly chance, and says so."""
Reliability = list[tuple[float, float, int]]
"""The predicted rate, the observed rate and the rows of equal groups, by score."""
IMPORTANCE_ROWS = 512


class Predictions(NamedTuple):
    label: Array
    weight: Array
    probability: Array
    user: Tokens
    ad: Tokens

    @property
    def losses(self) -> Array:
        return log_losses(logit(self.probability.astype(np.float64).clip(1e-9, 1 - 1e-9)), self.label)

    @property
    def clusters(self) -> Array:
        """Numbers the groups of rows that are not independent: a user's, or the two outcomes of an aggregated row."""
        same_row = (np.diff(self.label) < 0) & (self.ad[1:] == self.ad[:-1]) & (np.diff(self.probability) == 0)
        strangers = np.cumsum(np.append(False, ~same_row), dtype=np.uint64)
        return np.unique(np.where(self.user == 0, strangers, self.user), return_inverse=True)[1]


class Slice(BaseModel):
    rows: int
    impressions: int  # that the rows stand for
    clicks: int
    auc: float | None = None
    user_auc: float | None = None  # the mean of each user's own AUC, weighted by impressions
    log_loss: float | None = None
    normalised_entropy: float | None = None  # log loss over that of the slice's own constant rate
    calibration: float | None = None  # predicted over observed clicks
    too_few: bool = True  # clicks or users, for any figure to be trusted
    note: str = ""


class Metrics(BaseModel):
    evaluated_on: str
    rows: dict[str, int]
    slices: dict[str, Slice]
    without_store: dict[str, Slice] = {}  # degraded scores, on a sample
    reliability: Reliability = []
    importance: dict[str, float] = {}
    curve: list[CurvePoint] = []
    int8: str = ""  # whether it was used, and why
    learnt_newest: str = ""  # for the report: the held-out rows that the shipped weights learnt from afterwards


def measure(predictions: Predictions) -> Slice:
    predictions = take(predictions, predictions.weight > 0)
    impressions, clicks = predictions.weight.sum(), float(predictions.weight @ predictions.label)
    result = Slice(rows=len(predictions.label), impressions=round(impressions), clicks=round(clicks))
    if not result.rows:
        return result.model_copy(update={"note": "no rows"})
    result.log_loss = float(np.average(predictions.losses, weights=predictions.weight))
    if predictions.label.min() == predictions.label.max():
        return result.model_copy(update={"note": f"one class: {'only' if clicks else 'no'} clicks"})
    rate = np.average(predictions.label, weights=predictions.weight)
    result.auc = float(roc_auc_score(predictions.label, predictions.probability, sample_weight=predictions.weight))
    users = _user_aucs(predictions)
    if users.height:
        result.user_auc = float(np.average(users["auc"], weights=users["shown"]))
    result.normalised_entropy = float(-result.log_loss / (xlogy(rate, rate) + xlogy(1 - rate, 1 - rate)))
    result.calibration = float(np.average(predictions.probability, weights=predictions.weight) / rate)
    if scarce := _scarcity(predictions):
        return result.model_copy(update={"note": f"too few to tell: {scarce}"})
    result.too_few = False
    if 0 < users.height < HANDFUL:
        result.note = f"per-user AUC is from only {_counted(users.height, 'user')}"
    return result


def _scarcity(predictions: Predictions) -> str:
    """What there is only a handful of, if anything. A row without a user counts as a user of its own."""
    for name, label in (("click", 1), ("non-click", 0)):
        users = predictions.user[predictions.label == label]
        distinct = len(np.unique(users[users != 0])) + int(np.count_nonzero(users == 0))
        if distinct < HANDFUL:
            origin = f" from {_counted(distinct, 'user')}" if users.any() else ""
            return _counted(len(users), name) + origin
    return ""


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _user_aucs(predictions: Predictions) -> pl.DataFrame:
    """The `auc` and the impressions `shown` of each user who has both a click and a non-click."""
    clicked = predictions.weight * predictions.label
    rows = pl.DataFrame(
        {
            "user": predictions.user,
            "score": predictions.probability,
            "clicks": clicked,
            "others": predictions.weight - clicked,
        }
    )
    tied = rows.filter(pl.col("user") != 0).group_by("user", "score").sum().sort("user", "score")
    clicks, others = pl.col("clicks"), pl.col("others")
    in_order = (clicks * (others.cum_sum() - others / 2)).sum()
    users = tied.group_by("user", maintain_order=True).agg(
        auc=in_order / (clicks.sum() * others.sum()), shown=clicks.sum() + others.sum()
    )
    return users.filter(pl.col("auc").is_finite())


def predictions_of(rows: Rows, probability: Array) -> Predictions:
    return Predictions(
        rows.label, rows.weight, probability, rows.viewer.tokens[:, 0].copy(), rows.ad.tokens[:, 0].copy()
    )


def _held_out_windows(dataset: Dataset, expect_next: Expectation | None = None) -> Iterator[Window]:
    return dataset.windows(dataset.test, 0, expect_next) if dataset.test else iter([dataset.validation_window])


def held_out(learner: Learner, dataset: Dataset) -> Predictions:
    """The test rows, or the validation rows if there are none."""
    return _predictions(learner, dataset, _held_out_windows(dataset))


def _predictions(learner: Learner, dataset: Dataset, windows: Iterable[Window]) -> Predictions:
    every = max(1, -(-dataset.size(dataset.test) // EVALUATED_ROWS))
    thinned = (take(window, np.arange(0, len(window.rows.time), every)) if every > 1 else window for window in windows)
    return join(
        ranks.gather(join([predictions_of(window.rows, learner.placed_probabilities(window)) for window in thinned]))
    )


def slices(predictions: Predictions, dataset: Dataset) -> dict[str, Slice]:
    measured = {"all": measure(predictions)}
    for name, ids in (("users", predictions.user), ("ads", predictions.ad)):
        seen = dataset.earlier_frequencies[name].of(ids)
        groups = {"new": seen == 0, "infrequent": (seen > 0) & (seen < WARM_ROWS), "warm": seen >= WARM_ROWS}
        measured |= {f"{group} {name}": measure(take(predictions, chosen)) for group, chosen in groups.items()}
    return measured


def reliability(predictions: Predictions) -> Reliability:
    count = min(max(int(predictions.label.sum()) // 50, 2), 15)
    groups = []
    for rows in np.array_split(np.argsort(predictions.probability), count):
        group = take(predictions, rows)
        if group.weight.any():
            predicted, observed = np.average([group.probability, group.label], 1, group.weight).tolist()
            groups.append((predicted, observed, len(rows)))
    return groups


def evaluate(learner: Learner, dataset: Dataset, expect_next: Expectation | None = None) -> Metrics:
    windows = _held_out_windows(dataset, expect_next)
    without_store = _without_store(learner, first := next(windows))
    windows = chain(iter([first]), windows)
    del first  # or it would stay in memory beside the later ones
    predictions = _predictions(learner, dataset, windows)
    return Metrics(
        evaluated_on="test" if dataset.test else "validation",
        rows={
            "training": dataset.size(dataset.train),
            "validation": dataset.size(dataset.validation),
            "test": dataset.size(dataset.test),
        },
        slices=slices(predictions, dataset),
        without_store=without_store,
        reliability=reliability(predictions),
        importance=_importance(learner, dataset.validation_window),
    )


def evaluate_then_learn(fitting: Fitting, stop: int) -> Metrics:
    """Measure the weights while they have seen no held-out row, then let them learn those before `stop`."""
    dataset = fitting.dataset
    learns_newest, newest = fitting.learner.config.training.learn_newest, range(dataset.validation.start, stop)
    metrics = evaluate(fitting.learner, dataset, partial(dataset.expect, newest) if learns_newest else None)
    metrics.curve = fitting.curve
    if learns_newest:
        fitting.learn_newest(newest)
        metrics.learnt_newest = "validation and test" if stop > dataset.validation.stop else "validation"
    return metrics


def _without_store(learner: Learner, window: Window) -> dict[str, Slice]:
    stages = outages.by_severity(window, learner.features, 30_000)
    return {name: measure(predictions_of(sample.rows, learner.placed_probabilities(sample))) for name, sample in stages}


def _importance(learner: Learner, validation: Window) -> dict[str, float]:
    """How far shuffling one field moves the scores: the log loss that it would add if they were the truth."""
    features = learner.features
    window = take(validation, np.random.default_rng(0).permutation(len(validation.rows.time))[:IMPORTANCE_ROWS])
    slope, shift = learner.network.calibration.tolist()
    before = slope * learner.logits(window).astype(np.float64) + shift
    fields: dict[str, list[Array]] = {}
    for side, held in zip(features.spec.fields.sides, window.rows.sides, strict=True):
        fields |= {str(column): [held.tokens[:, index]] for index, column in enumerate(side.tokens)}
        fields |= {str(column): [held.numbers[:, index]] for index, column in enumerate(side.numbers)}
        fields |= {str(column): [held.items[:, i], held.weights[:, i]] for i, column in enumerate(side.lists)}
        fields |= {
            str(column): [own] for column, own in zip(side.vectors, side.split_vectors(held.vectors), strict=True)
        }
    if parts := features.spec.calendar.parts:
        fields[" and ".join(parts)] = [window.rows.time]
    for prior in features.spec.priors:
        fields[f"counts of {' × '.join(prior.key)}"] = [window.readings.counts[:, features.spec.keys.index(prior.key)]]
    if features.spec.history:
        fields["history"] = [window.readings.history, window.readings.history_counts]
    importance = {}
    for name, arrays in fields.items():
        for array in arrays:
            array[:] = np.roll(array, 1, axis=0)
        added = log_losses(slope * learner.logits(window) + shift, expit(before)) - log_losses(before, expit(before))
        importance[name] = max(float(added.mean()), 0.0)
        for array in arrays:
            array[:] = np.roll(array, -1, axis=0)
    return dict(sorted(importance.items(), key=lambda pair: -pair[1]))


def served_predictions(model: Model, windows: Iterable[Window]) -> Predictions:
    """From a version's graphs, for each row's own position."""
    return join([predictions_of(rows, probability) for rows, probability in scores(model, windows, placed=True)])
