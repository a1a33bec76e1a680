"""The gate asks for evidence, and names what is wrong. `benchmarks/gate.py` tries more sizes."""

import numpy as np
import pytest

from clickprior_training.evaluate import gate
from clickprior_training.evaluate.evaluation import Predictions
from tests.support.gate import CASES, outcomes

CONSTANT, WORSE, SLIGHTLY_BETTER, BETTER = CASES


@pytest.mark.parametrize("rate", [0.002, 0.02])
@pytest.mark.parametrize("rows", [200, 2000, 20_000])
def test_a_worse_model_rarely_passes_and_a_better_one_is_rarely_refused(rows, rate):
    for case in (CONSTANT, WORSE):
        assert outcomes(case, rows, rate, 40)["passes"] <= 1
    for case in (SLIGHTLY_BETTER, BETTER):
        found = outcomes(case, rows, rate, 40)
        assert found["passes"] >= 4 * found["refuses"] and (found["passes"] > 30 or rows * rate < 400)


@pytest.fixture(scope="module")
def live():
    random = np.random.default_rng(0)
    truth, nobody = random.beta(2, 20, 20_000), np.zeros(20_000, np.uint64)
    return Predictions((random.random(20_000) < truth) * 1.0, np.ones(20_000), truth, nobody, nobody)


@pytest.mark.parametrize(
    ("distort", "reasons"),
    [
        (lambda scores: scores, []),
        (lambda scores: scores[::-1], ["log loss"]),
        (lambda scores: scores * 1.3, ["log loss", "calibration"]),
        (lambda scores: scores * np.nan, ["not finite"]),
    ],
)
def test_a_refusal_names_its_cause(live, distort, reasons):
    found = gate.judge(live._replace(probability=distort(live.probability)), live).refusals
    assert len(found) == len(reasons) and all(word in reason for word, reason in zip(reasons, found, strict=True))


def test_an_evening_that_puts_both_versions_off_refuses_neither(live):
    both = live._replace(probability=live.probability * 0.6)
    assert gate.judge(both._replace(probability=both.probability * 1.01), both).passes


def test_the_clicks_that_it_asks_for_are_enough(live):
    jitter = np.exp(np.random.default_rng(1).normal(0, 0.15, (2, 20_000)))
    candidate, rival = (live._replace(probability=live.probability * own) for own in jitter)

    def judged(rows):
        return gate.judge(*(Predictions(*(part[:rows] for part in own)) for own in (candidate, rival)))

    early = judged(100)
    assert not early.passes and not early.refusals and early.clicks < early.clicks_needed
    assert judged(round(early.clicks_needed / live.label.mean() * 1.5)).passes
