"""Whether a candidate may replace the live version, judged on rows that neither has learnt from."""

import numpy as np

from clickprior.arrays import Array
from clickprior_training.evaluate.evaluation import Outcomes

MISCALIBRATION = 0.10
STANDARD_ERRORS = 1.645
"""A candidate that is as good as the live version is refused one time in twenty."""
STALL_CLICKS = 15
"""A stream that should have had this many clicks, and had none, has stalled."""


def silences(labels: Array, weights: Array, usual_rate: float) -> list[range]:
    """The runs of rows, oldest first, that have no click where they should have had many."""
    ends = np.concatenate([[-1], np.flatnonzero(labels), [len(labels)]])
    due = np.append(0, np.cumsum(weights)) * usual_rate
    starts, stops = ends[:-1] + 1, ends[1:]
    long = due[stops] - due[starts] > STALL_CLICKS * (1 + 3 * usual_rate)
    return list(map(range, starts[long], stops[long]))


def stalled(labels: Array, weights: Array, usual_rate: float) -> list[str]:
    """`labels` are those of the new rows, oldest first. A silence that has ended is no stall."""
    weights = weights.copy()
    for silence in silences(labels, weights, usual_rate):
        if silence.stop == len(labels):
            quiet, due = f"the last {len(silence):,} impressions", weights[silence.start :].sum() * usual_rate
            return [f"the click stream has stalled: {quiet} have no clicks; {due:,.0f} were due."]
        weights[silence.start : silence.stop] = 0
    clicks, due = weights @ labels, float(weights.sum() * usual_rate)
    if due > 2 * STALL_CLICKS and clicks < due / 4:
        return [
            f"the click stream has mostly stalled. There are {clicks:,.0f} new clicks, where about {due:,.0f} were due."
        ]
    return []


def refusals(candidate: Outcomes, live: Outcomes) -> list[str]:
    """A difference within its own noise refuses nothing."""
    if not np.isfinite(candidate.probability).all():
        return ["some of the candidate's scores are not finite."]
    reasons, weight = [], candidate.weight / candidate.weight.sum()
    worse = candidate.losses - live.losses
    if weight @ worse > STANDARD_ERRORS * np.linalg.norm(weight * (worse - weight @ worse)) + 1e-9:
        reasons.append(
            f"its log loss is worse: {weight @ candidate.losses:.5f} against {weight @ live.losses:.5f} live."
        )
    predicted, observed = weight @ candidate.probability, weight @ candidate.label
    noise = np.sqrt(weight**2 @ (candidate.probability * (1 - candidate.probability)))
    if abs(predicted - observed) > max(MISCALIBRATION * observed, 3 * noise):
        reasons.append(
            f"its calibration is bad: it predicts a click rate of {predicted:.2%}, and {observed:.2%} was observed."
        )
    return reasons
