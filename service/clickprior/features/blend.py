"""How much a user's live posterior adds to the network's logit."""

import math
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Floats
from clickprior.counts.cells import CLICKS, IMPRESSIONS
from clickprior.counts.tastes import AFFINITY, KEENNESS
from clickprior.features.correction import OWN_RATE, TASTE
from clickprior.jit import kernel

MOST_LOGITS = 3.0
"""One Newton step overshoots for a user who clicks far more than was expected."""


class Blend(NamedTuple):
    """A posterior is relative to the ad's usual rate, so that rate is blended in with it."""

    precision: float  # of the prior on a user's vector
    alpha: float  # the prior on an ad's rate
    beta: float
    affinity: float = 0.0
    keenness: float = 0.0
    own_rate: float = 0.0


@kernel
def write_terms(blend: Blend, tastes: Floats, ads: Floats, out: Floats) -> None:
    """From each pair's tastes and its ad's own reading, into its correction."""
    for pair in range(len(out)):
        affinity, keenness = tastes[pair, AFFINITY], tastes[pair, KEENNESS]
        out[pair, TASTE] = blend.affinity * min(max(affinity, -MOST_LOGITS), MOST_LOGITS)
        out[pair, TASTE] += blend.keenness * min(max(keenness, -MOST_LOGITS), MOST_LOGITS)
        if ads[pair, IMPRESSIONS] > 0:
            clicks, others = np.float64(ads[pair, CLICKS]), np.float64(ads[pair, IMPRESSIONS] - ads[pair, CLICKS])
            out[pair, OWN_RATE] = blend.own_rate * math.log((1 + clicks / blend.alpha) / (1 + others / blend.beta))
