"""How much ads differ beyond what a model says of them, measured on held-out rows of ads that it has not learnt.

    logit of an ad's rate = the model's, without the ad's counts + its campaign's error + its own error

Both errors are normal, and only a campaign that the model has not learnt has one. The campaign is whichever of the ad's
categories makes the clicks likeliest.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from clickprior.arrays import Array, take
from clickprior.counts.keys import AD
from clickprior.features.spread import Spread
from clickprior_training.fit.learner import Learner
from clickprior_training.parallel import ranks
from clickprior_training.replay.replay import Window

MOST_ROWS, MOST_ADS = 100_000, 3000
DEVIATIONS = np.geomspace(0.07, 1.2, 16)
"""The standard deviations that are tried for each error, in logits."""
ERRORS = np.linspace(-4, 4, 161)
USUAL_DEVIATION, PRIOR_SCALE = 0.35, 0.4
"""Where few clicks leave a deviation, unless a parent measured one, and how far its logarithm may be from that."""
LEAST_NATS = 2.0
"""What a category has to gain to be taken for the campaign. One whose counts the model has is spared as much."""


class NewAds(NamedTuple):
    tokens: Array  # [ads, 1 + categories]
    shown: Array
    clicks: Array
    logits: Array  # of their mean scores


class Fit(NamedTuple):
    nats: float
    own_variance: float
    campaign_variance: float


def fit_spread(learner: Learner, validation: Window) -> None:
    """The network is calibrated, and has not learnt these rows."""
    features, before = learner.features, learner.features.spec.spread
    ads = _new_ads(learner, validation)
    if not ads.clicks.any():
        return
    is_known = (features.vocabulary.rows(ads.tokens) > 0) | (ads.tokens == 0)
    usual = USUAL_DEVIATION if before == Spread() else before.own_variance**0.5
    likelihoods = _likelihoods(ads)
    fits = [_fit(likelihoods, ads.tokens[:, 0], np.ones(len(ads.shown), bool), usual)]
    fits += [_fit(likelihoods, ads.tokens[:, own], is_known[:, own], usual) for own in range(1, ads.tokens.shape[1])]

    def merit(column: int) -> float:
        return fits[column].nats - LEAST_NATS * (column > 0 and features.key_of(column) is None)

    column = max(range(len(fits)), key=merit)
    if not column:
        features.spec.spread = Spread(fits[0].own_variance)
        return
    within_share = _within_share(ads.logits, ads.tokens[:, column])
    features.spec.spread = Spread(fits[column].own_variance, fits[column].campaign_variance, column, within_share)


def _new_ads(learner: Learner, window: Window) -> NewAds:
    """The newest of them, from all ranks."""
    ids, features = window.rows.ad.tokens[:, 0], learner.features
    is_new = (features.vocabulary.rows(ids) == 0) & (ids != 0) & (window.rows.weight > 0)
    rows, readings = new = take(window, np.flatnonzero(is_new)[-MOST_ROWS:])
    readings.counts[:, AD] = 0
    for column in range(1, rows.ad.tokens.shape[1]):
        if (key := features.key_of(column)) is not None:  # a new campaign's counts are those of these very ads
            readings.counts[features.vocabulary.rows(rows.ad.tokens[:, column]) == 0, key] = 0
    slope, shift = learner.network.calibration.tolist()
    scores = expit(slope * learner.logits(new).astype(np.float64) + shift + slope * _slot_terms(learner, window, new))
    own = rows.ad.tokens, rows.weight.astype(np.float64), rows.label, scores
    tokens, weight, label, scores = (np.concatenate(parts) for parts in zip(*ranks.gather(own), strict=True))
    _, firsts, places = np.unique(tokens[:, 0], return_index=True, return_inverse=True)
    shown, clicks, expected = (np.bincount(places, weight * values) for values in (1, label, scores))
    ads = NewAds(tokens[firsts], shown, clicks, logit((expected / shown).clip(1e-9, 1 - 1e-9)))
    return take(ads, np.argsort(firsts)[-MOST_ADS:])


def _slot_terms(learner: Learner, window: Window, part: Window) -> Array:
    """The calibration has the mean of the window's terms in it already."""
    terms: Array = learner.position_terms(part.rows) - learner.position_terms(window.rows).mean()
    return terms


def _normals() -> Array:
    """[deviations, from, to]: how one of the `ERRORS` leads to another. An error leaves the mean odds as they are."""
    deviations = DEVIATIONS[:, None, None]
    steps = ERRORS - ERRORS[:, None] + deviations**2 / 2
    found: Array = softmax(-((steps / deviations) ** 2) / 2, axis=2)
    return found


def _likelihoods(ads: NewAds) -> Array:
    """[own deviations, ads, campaign's errors], in nats."""
    logits = ads.logits[:, None] + ERRORS
    nats = ads.clicks[:, None] * logits - ads.shown[:, None] * np.logaddexp(0, logits)
    found: Array = np.log(softmax(nats, axis=1) @ _normals().transpose(0, 2, 1) + 1e-12)
    return found


def _fit(likelihoods: Array, campaigns: Array, is_known: Array, usual_deviation: float) -> Fit:
    """The posterior means of the two variances, and the evidence for this division into campaigns."""
    centre = len(ERRORS) // 2
    nats = np.zeros((len(DEVIATIONS), len(DEVIATIONS))) + likelihoods[:, is_known, centre].sum(axis=1, keepdims=True)
    if not is_known.all():
        order = np.flatnonzero(~is_known)[np.argsort(campaigns[~is_known])]
        together = np.add.reduceat(likelihoods[:, order], np.unique(campaigns[order], return_index=True)[1], axis=1)
        peaks = together.max(axis=2, keepdims=True)
        nats += (peaks + np.log(np.exp(together - peaks) @ _normals()[:, centre].T + 1e-300)).sum(axis=1)
    own, shared = (
        -((np.log(DEVIATIONS / usual) / PRIOR_SCALE) ** 2) / 2 for usual in (usual_deviation, USUAL_DEVIATION)
    )
    nats += own[:, None] + shared
    posterior = softmax(nats)
    return Fit(float(logsumexp(nats)), *(float(posterior.sum(axis=axis) @ DEVIATIONS**2) for axis in (1, 0)))


def _within_share(logits: Array, campaigns: Array) -> float:
    _, places, sizes = np.unique(campaigns, return_inverse=True, return_counts=True)
    within = np.square(logits - (np.bincount(places, logits) / sizes)[places]).sum() / max(len(logits) - len(sizes), 1)
    return float(min(within / (logits.var() + 1e-12), 1.0))
