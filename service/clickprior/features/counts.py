"""Readings as dictionaries: a weight for each of a fixed set of entries, ready for the key-value memory."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from clickprior.arrays import Array, Floats
from clickprior.counts.cells import CLICKS, EXPECTED, HORIZONS, IMPRESSIONS, SINCE_FIRST, SINCE_LAST
from clickprior.counts.counting import AGE, CLICKED, SEEN
from clickprior.counts.counting import EXPECTED as EXPECTED_OF_AD
from clickprior.counts.keys import Key
from clickprior.features.posterior import INTERVALS, quantile_logit, write_masses
from clickprior.jit import kernel, step

CountEncoding = Literal["masses", "quantiles", "smoothed", "raw", "surprise", "recency"]
_QUANTILES = np.array([-1.2816, -0.5244, 0.0, 0.5244, 1.2816])  # 10%, 30%, 50%, 70%, 90%
_WIDTHS: dict[CountEncoding, int] = {
    "masses": INTERVALS,
    "quantiles": len(_QUANTILES),
    "smoothed": 2 * HORIZONS,
    "raw": HORIZONS,
    "surprise": HORIZONS,
    "recency": 3,
}
_MASSES, _QUANTILE, _SMOOTHED, _RAW, _SURPRISE, _RECENCY = range(6)
# An ad in the history becomes a recollection. Recency is by rank: 1 for the newest ad, a half for the fifth.
PRESENT, SURPRISE, RECENCY, RECENT_SURPRISE, RECENT_RATE, LOG_AGE, LATEST, LATEST_SURPRISE, HISTORY_FEATURES = range(9)


class Prior(BaseModel):
    """What training learnt about one count key."""

    key: Key
    alpha: float
    beta: float
    edges: list[float]  # the prior's quantiles, which bound the intervals
    most_impressions: float  # more than training ever saw reads as this many


_PRIOR = np.dtype([("key", "i8"), ("alpha", "f8"), ("beta", "f8"), ("most", "f8"), ("edges", "f8", INTERVALS)])


class CountEncoder:
    """Turns the readings of some keys into one dictionary each."""

    def __init__(
        self,
        priors: Sequence[tuple[int, Prior]],
        encodings: Sequence[CountEncoding],
        ages_seconds: tuple[float, float],
        grain: float,
    ) -> None:
        """`priors` come with their key's position in a reading. `grain` is how many impressions count as one."""
        self.priors = [prior for _, prior in priors]
        self.width = 1  # the first entry says that the count is unknown
        self.offsets = np.zeros(len(_WIDTHS), np.int64)
        for index, (encoding, width) in enumerate(_WIDTHS.items()):
            if encoding in encodings:
                self.offsets[index] = self.width
                self.width += width
        self.keys = 1 + max((key for key, _ in priors), default=0)  # that a reading must have
        self._limits = np.array([*ages_seconds, grain])
        self._table = np.array(
            [
                (key, p.alpha, p.beta, p.most_impressions, [*np.cbrt([edge / (1 - edge) for edge in p.edges]), 1])
                for key, p in priors
            ],
            _PRIOR,
        )
        self.arrays: tuple[Array, Array, Array] = self._table, self.offsets, self._limits

    def encode(self, counts: Floats) -> Floats:
        """[rows, keys, READING] to [rows, priors × width]."""
        weights = np.empty((len(counts), len(self._table), self.width), np.float32)
        _encode(counts, *self.arrays, weights)
        return weights.reshape(len(counts), len(self._table) * self.width)

    def log_odds(self) -> Array:
        """[priors × width]: whether an entry is a lifetime posterior's log-odds over its prior's."""
        smoothed = self.offsets[_SMOOTHED]
        return np.tile(np.arange(self.width) == (smoothed or -1), len(self.priors))

    def encode_history(self, history_counts: Floats) -> Floats:
        """[rows, ads, HISTORY_COUNTS] to [rows, HISTORY_FEATURES, ads], divided by the root of the history's length."""
        history_features = np.zeros((len(history_counts), HISTORY_FEATURES, history_counts.shape[1]), np.float32)
        _recollect(history_counts, self._limits, history_features)
        return history_features


@kernel
def _encode(counts: Floats, priors: Array, offsets: Array, limits: Array, weights: Floats) -> None:
    for index in range(len(priors)):
        prior, empty = priors[index], -1
        for row in range(len(counts)):
            reading, out = counts[row, prior.key], weights[row, index]
            if reading[IMPRESSIONS] == 0 and empty >= 0:  # most cells are empty, and those are all alike
                for entry in range(len(out)):
                    out[entry] = weights[empty, index, entry]
                continue
            encode_reading(reading, prior, offsets, limits, out)
            empty = row if reading[IMPRESSIONS] == 0 else empty


@step
def encode_reading(reading: Floats, prior: Any, offsets: Array, limits: Array, out: Floats) -> None:
    for entry in range(len(out)):
        out[entry] = 0
    if reading[IMPRESSIONS] < 0:
        out[0] = 1
        return
    for horizon in range(HORIZONS):
        shown, clicks = np.float64(reading[IMPRESSIONS + horizon]), np.float64(reading[CLICKS + horizon])
        a, b = prior.alpha + clicks, prior.beta + shown - clicks
        if horizon == 0 and offsets[_MASSES]:
            write_masses(a, b, prior.edges, out[offsets[_MASSES] :])
        if horizon == 0 and offsets[_QUANTILE]:
            for index in range(len(_QUANTILES)):
                logit = quantile_logit(a, b, _QUANTILES[index])
                out[offsets[_QUANTILE] + index] = logit - math.log(prior.alpha / prior.beta)
        if shown < 1e-7:
            break
        if offsets[_SMOOTHED]:
            out[offsets[_SMOOTHED] + 2 * horizon] = _log(a * prior.beta / (b * prior.alpha))
            out[offsets[_SMOOTHED] + 2 * horizon + 1] = _log(1 + min(shown, prior.most) / limits[2]) / 4
        if offsets[_RAW]:
            out[offsets[_RAW] + horizon] = clicks / shown
        if offsets[_SURPRISE]:
            out[offsets[_SURPRISE] + horizon] = _surprise(shown, clicks, reading[EXPECTED + horizon], 2.0)
    if offsets[_RECENCY] and reading[IMPRESSIONS] > 0:
        out[offsets[_RECENCY]] = 1
        out[offsets[_RECENCY] + 1] = _log_age(reading[SINCE_FIRST], limits)
        out[offsets[_RECENCY] + 2] = _log_age(reading[SINCE_LAST], limits)


@step
def _log(value: float) -> float:
    return math.log(np.float32(value))


@step
def _surprise(shown: float, clicks: float, expected: float, damping: float) -> float:
    """Clicks over expected, as a damped Newton step in logits: Σ(click − e) / (Σe(1 − e) + damping)."""
    return min(max((clicks - expected) / (expected * (1 - expected / shown) + damping), -4.0), 4.0)


@step
def _log_age(seconds: float, limits: Array) -> float:
    return _log(min(max(seconds, limits[0]), limits[1]) / 3600) / 4


@kernel
def _recollect(history_counts: Floats, limits: Array, history_features: Floats) -> None:
    for row in range(len(history_counts)):
        held = 0
        while held < history_counts.shape[1] and history_counts[row, held, SEEN] > 0:
            held += 1
        ages, scale = history_features[row, LATEST], 1 / math.sqrt(held + 1)  # ages lie side by side there, for now
        for ad in range(held):
            ages[ad] = history_counts[row, ad, AGE]
        for ad in range(held):
            newer = np.int32(0)
            for other in range(held):
                newer += np.int32(ages[other] < ages[ad])
            history_features[row, RECENCY, ad] = 4 / (4 + newer)
        for ad in range(held):
            memory, out = history_counts[row, ad], history_features[row, :, ad]
            surprise, recency = _surprise(memory[SEEN], memory[CLICKED], memory[EXPECTED_OF_AD], 1.0), out[RECENCY]
            out[PRESENT], out[SURPRISE], out[LOG_AGE] = scale, scale * surprise, scale * _log_age(memory[AGE], limits)
            out[RECENCY], out[RECENT_SURPRISE] = scale * recency, scale * recency * surprise
            out[RECENT_RATE] = scale * recency * memory[EXPECTED_OF_AD] / memory[SEEN]
            out[LATEST], out[LATEST_SURPRISE] = scale * recency**3, scale * recency**3 * surprise
