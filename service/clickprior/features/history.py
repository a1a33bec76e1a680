"""A user's recent ads as features: a few numbers for each, from which the network learns the ad's worth."""

import math

import numpy as np

from clickprior.arrays import Floats
from clickprior.counts.counting import AGE, CLICKED, EXPECTED, SEEN
from clickprior.features.counts import log_age, surprise
from clickprior.jit import kernel

# The features of one ad. Recency is by rank: 1 for the newest ad, a half for the fifth.
PRESENT, SURPRISE, RECENCY, RECENT_SURPRISE, RECENT_RATE, LOG_AGE, LATEST, LATEST_SURPRISE, HISTORY_FEATURES = range(9)


def encode_history(history_counts: Floats, ages_seconds: tuple[float, float]) -> Floats:
    """[rows, ads, HISTORY_COUNTS] to [rows, HISTORY_FEATURES, ads], divided by the root of the history's length."""
    rows, ads, _ = history_counts.shape
    features = np.zeros((rows, HISTORY_FEATURES, ads), np.float32)
    _encode(history_counts, ages_seconds, np.empty(ads, np.float32), features)
    return features


@kernel
def _encode(history_counts: Floats, ages_seconds: tuple[float, float], ages: Floats, features: Floats) -> None:
    for row in range(len(history_counts)):
        length = 0
        while length < len(ages) and history_counts[row, length, SEEN] > 0:
            ages[length] = history_counts[row, length, AGE]
            length += 1
        scale = 1 / math.sqrt(length + 1)
        for ad in range(length):
            newer = np.int32(0)
            for other in range(length):
                newer += np.int32(ages[other] < ages[ad])
            counts, out = history_counts[row, ad], features[row, :, ad]
            recency = np.float32(4 / (4 + newer))
            liking = surprise(counts[SEEN], counts[CLICKED], counts[EXPECTED], 1.0)
            out[PRESENT] = scale
            out[SURPRISE] = scale * liking
            out[RECENCY] = scale * recency
            out[RECENT_SURPRISE] = scale * recency * liking
            out[RECENT_RATE] = scale * recency * counts[EXPECTED] / counts[SEEN]
            out[LOG_AGE] = scale * log_age(counts[AGE], ages_seconds)
            out[LATEST] = scale * recency**3
            out[LATEST_SURPRISE] = scale * recency**3 * liking
