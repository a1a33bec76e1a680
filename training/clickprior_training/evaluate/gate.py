"""Whether a candidate may replace the live version, judged on rows that neither has learnt from."""

import numpy as np

from clickprior_training.evaluate.evaluation import Predictions

MISCALIBRATION = 0.10
STANDARD_ERRORS = 1.645
"""A candidate that is as good as the live version is refused one time in twenty."""


def refusals(candidate: Predictions, live: Predictions) -> list[str]:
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
