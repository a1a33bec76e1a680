"""What is measured on a calibrated network, so that its scores hold on traffic unlike its training rows."""

from typing import Any

import numpy as np
from scipy import optimize, special
from torch import Tensor

from clickprior.arrays import Array, take
from clickprior.attributes.fields import Side, SideValues
from clickprior.counts.cells import LIFETIME
from clickprior.counts.keys import AD, ALWAYS
from clickprior.features.correction import Correction, levels
from clickprior.features.counts import Prior
from clickprior_training.fit.calibration import log_losses
from clickprior_training.fit.learner import Learner
from clickprior_training.network.inputs import InputTensors
from clickprior_training.parallel import ranks
from clickprior_training.replay.replay import Window

FIELD_ROWS, AUDIENCE_ROWS = 1500, 30_000
LEARNT_SHARE = 0.02
"""A field that is unknown in more of the rows than this has taught the network what that means."""
ONSETS, ONSET_COST = (0.0, 0.5, 1.0, 2.0, 4.0), 3.0
"""As shares of the most evidence that the network reads, and how much log-likelihood each step up has to gain."""
FEWEST_AUDIENCE_ROWS = 20
"""An ad with fewer rows says little of its audience."""


def _sample(window: Window, size: int) -> Window:
    return take(window, np.random.default_rng(0).permutation(len(window.rows.time))[:size])


def _shift_to_mean(logits: Array, weight: Array, mean: float) -> float:
    def excess(shift: float) -> float:
        return float(np.average(special.expit(logits + shift), weights=weight)) - mean

    return float(optimize.brentq(excess, -100, 100))


def fit_unknown_values(learner: Learner, window: Window) -> None:
    """Give a value that is new or missing the mean score of the known ones.

    It has no embedding, which gives about the known ones' mean logit. Where clicks are rare, that is too low.
    The window's rows are among those that were learnt.
    """
    network, features = learner.network, learner.features
    slope, shift = network.calibration.tolist()
    network.effects.viewer_unknown.zero_()
    network.effects.ad_unknown.zero_()
    sample = _sample(window, FIELD_ROWS)
    weight = sample.rows.weight + 1e-12
    mean = float(np.average(special.expit(slope * learner.logits(sample) + shift), weights=weight))
    mean = min(max(mean, 1e-9), 1 - 1e-9)
    learnt = InputTensors.of(learner.inputs(sample), network.device)

    def fit_side(name: str, side: Side, unknown_shares: Tensor, offsets: Tensor) -> None:
        def shortfall(columns: list[int]) -> float:
            change: dict[str, Any] = {name: _without(getattr(sample.rows, name), side, columns)}
            hidden = sample.rows._replace(**change)
            logits = slope * learner.logits(Window(hidden, sample.readings)).astype(np.float64) + shift
            return float(ranks.gather(_shift_to_mean(logits, weight, mean))[0] / slope)

        derived = len(offsets) - len(side.columns)  # the hour and weekday, which follow the categories
        fields = [column + derived * (column >= len(side.tokens)) for column in range(len(side.columns))]
        columns = [column for column, field in enumerate(fields) if unknown_shares[field] <= LEARNT_SHARE]
        columns = ranks.gather(columns)[0]
        for column, offset in [(column, shortfall([column])) for column in columns]:
            offsets[fields[column]] = offset
        if len(columns) > 1:  # a bare id lacks them all, and what their terms leave of that is shared out
            offsets[[fields[column] for column in columns]] += shortfall(columns) / len(columns)

    fit_side(
        "viewer",
        features.viewer_side,
        learnt.viewer.unknown(features.viewer_side).mean(0),
        network.effects.viewer_unknown,
    )
    fit_side("ad", features.ad_side, learnt.ad.unknown(features.ad_side).mean(0), network.effects.ad_unknown)


def _without(values: SideValues, side: Side, columns: list[int]) -> SideValues:
    """Its tokens become one that has no row."""
    shown = ~np.isin(np.arange(len(side.columns)), columns)
    return side.showing(values, shown)._replace(tokens=values.tokens * shown[: len(side.tokens)])


def fit_correction(learner: Learner, window: Window, *, held_out: bool) -> None:
    """On the rows that the scores were calibrated on. Unless they are `held_out`, the onset stays as it is."""
    spec = learner.features.spec
    if not spec.priors:
        return
    sample = _sample(window, AUDIENCE_ROWS)
    correction = Correction(float(np.average(levels(sample.readings.total), weights=sample.rows.weight + 1e-12)))
    prior = next((prior for prior in spec.priors if prior.key == ALWAYS[AD]), None)
    if prior:
        onset = spec.correction.onset_impressions if spec.correction else 0.0
        correction = _with_audience(correction._replace(onset_impressions=onset), learner, sample, prior)
    spec.correction = ranks.gather(correction)[0]
    if prior and held_out and not prior.is_muted:
        spec.correction = _with_best_onset(spec.correction, learner, sample, prior)


def _with_audience(correction: Correction, learner: Learner, sample: Window, prior: Prior) -> Correction:
    rate, weight = prior.alpha / (prior.alpha + prior.beta), sample.rows.weight + 1e-12
    learner.features.spec.correction = correction._replace(prior_rate=rate)  # which the crosses are levelled to
    learner.set_mean_viewer(sample)
    deviations = learner.viewer_deviations(sample).astype(np.float64)
    if prior.is_muted:  # the posterior starts from what the network now finds usual
        scale, shift = learner.network.calibration.tolist()
        rate = float(
            np.average(special.expit(scale * learner.logits(sample).astype(np.float64) + shift), weights=weight)
        )
    logits = special.logit(rate) + np.linspace(-1.6, 2.2, 9)
    for_mean_viewer = [_shift_to_mean(deviations, weight, special.expit(logit)) for logit in logits]
    slope, intercept = np.polyfit(logits, for_mean_viewer, 1).tolist()
    placed = deviations + float(learner.network.calibration[0]) * learner.position_terms(sample.rows)
    return correction._replace(
        prior_rate=rate,
        prior_impressions=prior.alpha + prior.beta,
        audience_variance=_variance_among(sample.rows.ad.tokens[:, 0], placed),
        slope=slope,
        intercept=intercept,
    )


def _with_best_onset(correction: Correction, learner: Learner, validation: Window, prior: Prior) -> Correction:
    """Where validation rows show that the network knows better, measured rates wait for more evidence."""
    assert prior.most_evidence
    rows, spec = validation.rows, learner.features.spec
    weight = rows.weight / (rows.weight[rows.label > 0].mean() if (rows.weight @ rows.label) else 1.0)
    costs = {}
    for step, share in enumerate(ONSETS):
        spec.correction = correction._replace(onset_impressions=share * prior.most_evidence[LIFETIME])
        logits = special.logit(learner.probabilities(validation).astype(np.float64).clip(1e-9, 1 - 1e-9))
        (loss,) = ranks.summed(weight @ log_losses(logits, rows.label))
        costs[spec.correction] = float(loss) + step * ONSET_COST
    return min(costs, key=costs.__getitem__)


def _variance_among(ads: Array, values: Array) -> float:
    """The variance of the ads' own means of these values, less what chance adds to it."""
    _, groups, sizes = np.unique(ads, return_inverse=True, return_counts=True)
    large = sizes >= FEWEST_AUDIENCE_ROWS
    if large.sum() < 2:
        return 0.0
    means = np.bincount(groups, values) / sizes
    within = np.bincount(groups, (values - means[groups]) ** 2) / np.maximum(sizes - 1, 1)
    excess = (means - values.mean()) ** 2 - within / sizes
    return max(float(np.average(excess[large], weights=sizes[large])), 0.0)
