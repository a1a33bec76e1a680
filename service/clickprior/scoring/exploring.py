"""Each ad's true click rate as a Beta distribution whose mean is its score: draws from it, and intervals."""

from typing import NamedTuple, Self

import numpy as np

from clickprior.arrays import Array, Floats
from clickprior.counts.batch import BatchCells, read_key
from clickprior.counts.keys import AD
from clickprior.features.spread import variances
from clickprior.scoring.batch import Batch

INTERVAL_SHARES = (0.05, 0.95)
DRAW_WIDTH = 0.4
"""Of the posterior's. At its full width, draws go on testing ads for longer than most ads live to repay."""
_EDGE = 1e-9
_LOGITS_PER_DEVIATION = np.linspace(-10, 10, 2001)


class Evidence(NamedTuple):
    """What is known of each ad of a batch."""

    ads: Floats  # [ads, READING]
    campaigns: Floats
    is_new_campaign: Array

    @classmethod
    def of(cls, batch: Batch, cells: BatchCells, places: Array) -> Self:
        """Counts that the score does not follow, or that the store did not supply, narrow nothing."""
        features = batch.ads.model.features
        ads, campaign_key = read_key(cells, places, AD), features.campaign_key
        campaigns = np.zeros_like(ads) if campaign_key is None else read_key(cells, places, campaign_key)
        is_new = ~batch.ads.trained[batch.ad_rows, features.spec.spread.campaign_column]
        return cls(ads if features.spec.priors else np.zeros_like(ads), campaigns, is_new)


class Beliefs(NamedTuple):
    alpha: Array
    beta: Array

    @classmethod
    def of(cls, batch: Batch, scores: Floats, evidence: Evidence) -> Self:
        variance = variances(batch.ads.model.features.spec.spread, scores, *evidence)
        rate = scores.astype(np.float64).clip(_EDGE, 1 - _EDGE)
        return cls(1 / (variance * (1 - rate)), 1 / (variance * rate))

    def draw(self, random: np.random.Generator) -> Floats:
        return random.beta(self.alpha / DRAW_WIDTH**2, self.beta / DRAW_WIDTH**2).astype(np.float32)

    def interval(self, place: int) -> tuple[float, float]:
        """The middle 90% of this ad's distribution. The density is summed over a grid of logits."""
        alpha, beta = self.alpha[place], self.beta[place]
        logits = np.log(alpha / beta) + np.sqrt(1 / alpha + 1 / beta) * _LOGITS_PER_DEVIATION
        log_density = alpha * logits - (alpha + beta) * np.logaddexp(0, logits)
        masses = np.exp(log_density - log_density.max())
        ends = np.interp(INTERVAL_SHARES, (masses.cumsum() - masses / 2) / masses.sum(), logits)
        low, high = (1 / (1 + np.exp(-ends))).tolist()
        return low, high
