"""Several models' scores for the same rows, side by side, with the part of each difference that may be chance."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from clickprior.arrays import Array, take
from clickprior_training.evaluate.bootstrap import bootstrap
from clickprior_training.evaluate.evaluation import HANDFUL, Predictions, Reliability, Slice, measure

AUC, LOG_LOSS = 0, 1
"""The columns of a bootstrap's draws."""


class Contender(NamedTuple):
    name: str
    predictions: Predictions

    @property
    def gives_probabilities(self) -> bool:
        """Other scores can only be judged by their order."""
        scores = self.predictions.probability
        return bool(((scores >= 0) & (scores <= 1)).all())


class Estimate(BaseModel):
    """With its 95% interval over users."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:+.5f} ({self.low:+.5f} to {self.high:+.5f})"


class Figures(Slice):
    """One model's. A slice with too few users or clicks has no intervals, since they would be too narrow."""

    auc_interval: tuple[float, float] | None = None
    auc_difference: Estimate | None = None  # this model's minus the first's
    log_loss_difference: Estimate | None = None


class Group(BaseModel):
    """Some of the rows."""

    name: str
    models: dict[str, Figures]


class Evaluation(BaseModel):
    evaluated_at: float
    rows_from: str
    period: tuple[float, float] | None  # None for a log without times
    notices: list[str]
    learnt_rows: dict[str, int]  # for each version, those that are no newer than the newest that it has learnt
    verdicts: list[str]
    overall: Group
    by: dict[str, list[Group]]
    reliability: dict[str, Reliability]


def compare(name: str, contenders: Sequence[Contender], rows: Array | slice = slice(None)) -> Group:
    models: dict[str, Figures] = {}
    first_draws = None
    for contender in contenders:
        predictions = take(contender.predictions, rows)
        own = models[contender.name] = Figures(**measure(predictions).model_dump())
        if not contender.gives_probabilities:
            own.log_loss = own.normalised_entropy = own.calibration = None
        if own.too_few:
            continue
        draws = bootstrap(predictions)
        own.auc_interval = _interval(draws[:, AUC])
        if first_draws is None:
            first_draws = draws
            continue
        first, gaps = models[contenders[0].name], draws - first_draws
        own.auc_difference = _difference(own.auc, first.auc, gaps[:, AUC])
        own.log_loss_difference = _difference(own.log_loss, first.log_loss, gaps[:, LOG_LOSS])
    return Group(name=name, models=models)


def _interval(draws: Array) -> tuple[float, float]:
    low, high = np.nanquantile(draws, [0.025, 0.975]).tolist()
    return low, high


def _difference(own: float | None, first: float | None, draws: Array) -> Estimate | None:
    if own is None or first is None:
        return None
    low, high = _interval(draws)
    return Estimate(value=own - first, low=low, high=high)


def verdicts(models: Mapping[str, Figures]) -> list[str]:
    """Each model against the first: by log loss, or by AUC where the first gives no probabilities."""
    first, *others = models
    if models[first].too_few:
        return [f"Too few to tell: that takes clicks from {HANDFUL} users, and non-clicks from as many."]
    sentences = []
    for name in others:
        loss, auc = models[name].log_loss_difference, models[name].auc_difference
        metric, gap, better_sign = ("log loss", loss, -1) if loss else ("AUC", auc, 1)
        assert gap
        if gap.low <= 0 <= gap.high:
            relation = "cannot be told from"
        else:
            relation = "is better than" if gap.low * better_sign > 0 else "is worse than"
        sentences.append(f"Version {name} {relation} {first}: {metric} differs by {gap}.")
    return sentences
