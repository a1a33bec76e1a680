"""Trials of the gate on made-up rows, whose true click rates are known."""

from collections import Counter

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from clickprior_training.evaluate import gate
from clickprior_training.evaluate.evaluation import Predictions

CASES = {
    "a constant, against AUC .75": (0.0, 1.0),
    "AUC .67 against .75": (0.65, 1.0),
    "AUC .75 against .74": (1.0, 0.96),
    "AUC .75 against .67": (1.0, 0.65),
}
"""How closely the candidate's and the live version's logits follow the true ones. Each is calibrated."""
SPREAD = 1.0
_NORMAL = np.random.default_rng(0).standard_normal(200_000)


def outcomes(case, rows, rate, tries, seed=0):
    """How often the gate passes, refuses and waits. Half of each signal belongs to the user, who has ten rows."""
    random, found = np.random.default_rng(seed), Counter()
    shifts = {own: brentq(_excess, -20, 5, (own, rate)) for own in (1.0, *CASES[case])}
    for _ in range(tries):
        users = random.integers(1, rows // 10 + 2, rows)
        truth, *noises = (_signal(random, users) for _ in range(3))
        label = (random.random(rows) < expit(shifts[1.0] + SPREAD * truth)).astype(np.float32)
        rivals = []
        for own, noise in zip(CASES[case], noises, strict=True):
            scores = expit(shifts[own] + SPREAD * own * (own * truth + np.sqrt(1 - own**2) * noise))
            rivals.append(Predictions(label, np.ones(rows), scores, users.astype(np.uint64), users))
        judgement = gate.judge(*rivals)
        found["passes" if judgement.passes else "refuses" if judgement.refusals else "waits"] += 1
    return found


def _excess(shift, closeness, rate):
    return expit(shift + SPREAD * closeness * _NORMAL).mean() - rate


def _signal(random, users):
    return (random.standard_normal(users.max() + 1)[users] + random.standard_normal(len(users))) / np.sqrt(2)
