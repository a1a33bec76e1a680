"""Whether a candidate may replace the live version, judged on rows that neither has learnt from.

The burden of proof is the candidate's: it has to show that it is no worse than the live version by more than a margin.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from clickprior.arrays import Array
from clickprior_training.evaluate.evaluation import Predictions

MARGIN = 0.01
"""Of the live version's log loss."""
STANDARD_ERRORS = 1.96
"""A candidate that is worse by the whole margin passes one time in forty."""
POWER_STANDARD_ERRORS = 1.28
"""With this many more within the margin, one that is as good passes nine times in ten, and the gate can tell."""
FEWEST_CLICKS = 20
"""Or non-clicks. With fewer, a standard error says little."""
MISCALIBRATION = 0.10


class Judgement(NamedTuple):
    candidate_loss: float
    live_loss: float
    worst_case: float = math.nan  # by how much the candidate's log loss may be above the live one's, as a share of it
    refusals: tuple[str, ...] = ()
    clicks: int = 0
    clicks_needed: int = 0  # to tell, if these are too few

    @property
    def passes(self) -> bool:
        return not (self.refusals or self.clicks_needed)


def judge(candidate: Predictions, live: Predictions, *, aggregated: bool = False) -> Judgement:
    """A sampled row is one trial, whatever it weighs. An aggregated row is as many as it has impressions."""
    weight = candidate.weight / candidate.weight.sum()
    trials = candidate.weight if aggregated else (weight > 0).astype(float)
    squared_weight = weight**2 / trials.clip(1)
    clicks = round(float(trials @ candidate.label))
    found = Judgement(float(weight @ candidate.losses), float(weight @ live.losses), clicks=clicks)
    if not np.isfinite(candidate.probability).all():
        return found._replace(refusals=("some of the candidate's scores are not finite.",))

    worse, margin = found.candidate_loss - found.live_loss, MARGIN * found.live_loss
    error = _standard_error(candidate, live, weight, squared_weight)
    found = found._replace(worst_case=(worse + STANDARD_ERRORS * error) / found.live_loss)
    rarer = min(clicks, round(trials.sum()) - clicks)
    shortfall = max(((STANDARD_ERRORS + POWER_STANDARD_ERRORS) * error / margin) ** 2, FEWEST_CLICKS / max(rarer, 1))
    waiting = found._replace(clicks_needed=max(clicks + 1, math.ceil(max(clicks, 1) * shortfall)))
    if rarer < FEWEST_CLICKS:
        return waiting

    losses = f"{found.candidate_loss:.5f} against {found.live_loss:.5f} live"
    refusals = _miscalibration(candidate, live, weight, squared_weight)
    if worse > STANDARD_ERRORS * error + 1e-9:
        refusals = (f"its log loss is worse: {losses}.", *refusals)
    if refusals or found.worst_case < MARGIN:
        return found._replace(refusals=refusals)
    if shortfall > 1:
        return waiting
    doubt = f"its log loss may be worse by {found.worst_case:.1%}, and {MARGIN:.0%} is allowed: {losses}."
    return found._replace(refusals=(doubt,))


def _standard_error(candidate: Predictions, live: Predictions, weight: Array, squared_weight: Array) -> float:
    """Of the difference in log loss: the larger of what the users' rows show, and what clicks by chance would give.

    The first alone is too small where clicks are rare, and the second where a few users have most rows.
    """
    worse = candidate.losses - live.losses
    over_users = np.linalg.norm(np.bincount(candidate.clusters, weight * (worse - weight @ worse)))

    scores = np.clip([candidate.probability, live.probability], 1e-9, 1 - 1e-9, dtype=np.float64)
    between = scores.mean(axis=0)
    by_chance = np.sqrt(squared_weight @ (between * (1 - between) * np.subtract(*logit(scores)) ** 2))
    return float(max(over_users, by_chance))


def _miscalibration(candidate: Predictions, live: Predictions, weight: Array, squared_weight: Array) -> tuple[str, ...]:
    """Rows from an unusual hour put both versions off, and that is no fault of the candidate's."""
    observed, predicted, served = (weight @ own for own in (candidate.label, candidate.probability, live.probability))
    noise = np.sqrt(squared_weight @ (candidate.probability * (1 - candidate.probability)))
    if abs(predicted - observed) - abs(served - observed) <= MISCALIBRATION * observed:
        return ()
    if abs(predicted - observed) <= 3 * noise:
        return ()
    rates = f"it predicts a click rate of {predicted:.2%} and the live version {served:.2%}"
    return (f"its calibration is worse: {rates}, where {observed:.2%} was observed.",)
