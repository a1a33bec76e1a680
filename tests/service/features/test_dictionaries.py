from typing import get_args

import numpy as np
import pytest
from scipy import special, stats

from clickprior.counts import cells
from clickprior.features.counts import CountEncoder, Prior
from clickprior.features.numbers import BUCKETS, WIDTH, NumberEncoding, encode_numbers
from clickprior.features.posterior import INTERVALS
from clickprior_training.replay.priors import fit_beta

RATES = [1e-4, 1e-3, 0.02, 0.2, 0.5, 0.9, 0.99]
MASS_ERROR = 0.012


def prior_of(alpha, beta):
    edges = special.betaincinv(alpha, beta, np.arange(1, INTERVALS) / INTERVALS).clip(1e-12, 1 - 1e-12)
    return Prior(key=("ad.id",), alpha=alpha, beta=beta, edges=edges.tolist(), most_impressions=1e9)


def encode(prior, encoding, shown, clicks):
    readings = np.zeros((len(shown), 1, cells.READING), np.float32)
    readings[:, 0, cells.IMPRESSIONS], readings[:, 0, cells.CLICKS] = shown, clicks
    found = CountEncoder([(0, prior)], [encoding], (60, 1e6), 1).encode(readings)[:, 1:]
    shown, clicks = (readings[:, 0, offset].astype(float) for offset in (cells.IMPRESSIONS, cells.CLICKS))
    return found, prior.alpha + clicks, prior.beta + shown - clicks


@pytest.mark.parametrize("mean", RATES)
@pytest.mark.parametrize("strength", [0.3, 1, 4, 100])
def test_masses_agree_with_scipy(mean, strength):
    prior = prior_of(strength / (1 - mean), strength / mean)
    shown = np.repeat([0, 1, 2, 5, *10.0 ** np.arange(1, 10)], len(RATES) + INTERVALS - 1)
    masses, a, b = encode(prior, "masses", shown, np.round(shown * np.resize(RATES + prior.edges, len(shown))))
    exact = np.diff(special.betainc(a[:, None], b[:, None], [0, *prior.edges, 1]))
    assert np.abs(masses - exact).max() < MASS_ERROR
    np.testing.assert_allclose(masses.sum(axis=1), 1, atol=1e-5)


def test_quantiles_agree_with_scipy():
    found, a, b = encode(prior_of(2, 98), "quantiles", [0, 20, 1000, 1e6], [0, 10, 3, 5e4])
    exact = special.logit(stats.beta.ppf([0.1, 0.3, 0.5, 0.7, 0.9], a[:, None], b[:, None])) - np.log(2 / 98)
    np.testing.assert_allclose(found, exact, atol=0.02)


def test_smoothed_and_raw_rates():
    smoothed, _, _ = encode(prior_of(2, 98), "smoothed", [100], [10])
    assert smoothed[0, :2] == pytest.approx([special.logit(12 / 200) - special.logit(0.02), np.log(101) / 4], abs=1e-5)
    assert encode(prior_of(2, 98), "raw", [100, 0], [10, 0])[0][:, 0] == pytest.approx([0.1, 0])


@pytest.mark.parametrize(("alpha", "beta"), [(2, 98), (0.5, 20), (30, 10)])
def test_the_prior_fit_recovers_a_known_prior(alpha, beta):
    random = np.random.default_rng(0)
    shown = random.integers(1, 500, 20_000)
    clicks = random.binomial(shown, random.beta(alpha, beta, len(shown)))
    assert fit_beta(shown * 1.0, clicks * 1.0) == pytest.approx((alpha, beta), rel=0.06)


@pytest.mark.parametrize(
    ("shown", "clicks"), [([], []), ([50, 9], [0, 0]), ([9], [9]), ([100], [3]), ([100] * 99, [2] * 99)]
)
def test_a_prior_is_proper_whatever_the_data(shown, clicks):
    assert all(1e-3 < shape < 1e12 for shape in fit_beta(np.array(shown, float), np.array(clicks, float)))


def plain_dictionary(x, knots, encoding):
    x, weights = np.clip(x, knots[0], knots[-1]), np.zeros(WIDTH)
    scaled = (x - knots[0]) / (knots[-1] - knots[0])
    bucket = min(np.searchsorted(knots, x, "right") - 1, BUCKETS - 1)
    pull = 1 / (np.abs(scaled - np.arange(BUCKETS + 1) / BUCKETS) + 1e-3)
    if encoding in ("gravity", "softmax"):
        weights[:-1] = pull**2 / (pull**2).sum() if encoding == "gravity" else special.softmax(pull)
    elif encoding == "linear":
        weights[:-1] = [np.interp(x, knots, unit) for unit in np.eye(BUCKETS + 1)]
    else:
        weights[0 if encoding == "scalar" else bucket] = scaled if encoding in ("scalar", "bucket_value") else 1
    return weights


@pytest.mark.parametrize("encoding", get_args(NumberEncoding))
def test_numbers_equal_a_plain_loop(encoding):
    knots = np.linspace(1, 3, BUCKETS + 1) ** 2
    values = np.array([-np.inf, 0, *knots, 2.2, 5.55, 1e300, np.nan])
    found = encode_numbers(values[:, None], knots[None], encoding)
    np.testing.assert_allclose(found[:-1], [plain_dictionary(x, knots, encoding) for x in values[:-1]], atol=1e-6)
    assert found[-1].tolist() == [0] * (WIDTH - 1) + [1]
    assert np.isfinite(encode_numbers(values[:, None], np.ones((1, BUCKETS + 1)), encoding)).all()
