"""Readings as dictionaries: a weight for each of a fixed set of entries, ready for the key-value memory."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from clickprior.arrays import Array, Floats
from clickprior.counts.cells import CLICKS, DAY, EXPECTED, HORIZONS, IMPRESSIONS, LIFETIME, SINCE_FIRST, SINCE_LAST
from clickprior.counts.keys import Key
from clickprior.features.posterior import INTERVALS, interval_edges, quantile_logit, write_masses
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


class Prior(BaseModel):
    """What training learnt about one count key."""

    key: Key
    alpha: float
    beta: float
    edges: list[float]  # the prior's quantiles, which bound the intervals
    most_impressions: float  # more than training ever saw reads as this many
    most_evidence: list[float] | None = None
    """Of a shared key, at each horizon: more impressions than this are read as this many, at the same rates.

    Such a key's volume is told at the usual traffic, so that it means the same however much there is.
    """

    @property
    def is_levelled(self) -> bool:
        """Whether it splits an ad's own counts by a column of the viewer. See `correction.levellings`."""
        return "ad.id" in self.key and "user.id" not in self.key and not all(n.startswith("ad.") for n in self.key)

    @property
    def is_muted(self) -> bool:
        """Whether the network reads every cell of the key as empty."""
        return self.most_evidence is not None and not any(self.most_evidence)


_PRIOR = np.dtype(
    [
        ("key", "i8"),
        ("alpha", "f8"),
        ("beta", "f8"),
        ("edges", "f8", INTERVALS),
        ("most_impressions", "f8"),
        ("most_evidence", "f8", HORIZONS),
        ("follows_traffic", "?"),
        ("standardised", "?"),  # its rates are relative to those of the users and ads that it had
        ("levelled", "?"),
    ],
    align=True,
)


class Offsets(NamedTuple):
    """Where in a dictionary each encoding's entries start, or 0 if it has none."""

    masses: int = 0
    quantiles: int = 0
    smoothed: int = 0
    raw: int = 0
    surprise: int = 0
    recency: int = 0


class Encoding(NamedTuple):
    """A `CountEncoder`, as kernels take it."""

    priors: Array  # _PRIOR
    offsets: Offsets
    ages_seconds: tuple[float, float]
    count_unit: float


class CountEncoder:
    """Turns the readings of some keys into one dictionary each."""

    def __init__(
        self,
        priors: Sequence[tuple[int, Prior]],
        encodings: Sequence[CountEncoding],
        ages_seconds: tuple[float, float],
        count_unit: float,
        usual_traffic: float = 1.0,
    ) -> None:
        """`priors` come with their key's position in a reading. `count_unit` is how many impressions count as one."""
        self.priors, self._usual_traffic = [prior for _, prior in priors], usual_traffic
        self.keys = 1 + max((key for key, _ in priors), default=0)  # that a reading must have
        self.width = 1  # the first entry says that the count is unknown
        offsets = {}
        for name, width in _WIDTHS.items():
            if name in encodings:
                offsets[str(name)] = self.width
                self.width += width
        table = np.array([_row(key, prior) for key, prior in priors], _PRIOR)
        youngest, oldest = map(float, ages_seconds)
        self.encoding = Encoding(table, Offsets(**offsets), (youngest, oldest), float(count_unit))

    def traffic_scales(self, totals: Floats) -> Array:
        """From readings of all traffic [viewers, READING]: the usual traffic over the last day's.

        It moves in steps, so that a worker can keep a cell's dictionary while other cells are counted.
        """
        scales = np.empty(len(totals))
        _scale_traffic(float(self._usual_traffic), totals, scales)
        return scales

    def encode(self, counts: Floats, totals: Floats | None = None, levellings: Array | None = None) -> Floats:
        """[rows, keys, READING] to [rows, priors × width]. `totals` has a row for each row, or one for all."""
        scales = np.ones(len(counts)) if totals is None else np.resize(self.traffic_scales(totals), len(counts))
        weights = np.empty((len(counts), len(self.priors), self.width), np.float32)
        _encode(counts, scales, np.ones(len(counts)) if levellings is None else levellings, self.encoding, weights)
        return weights.reshape(len(counts), len(self.priors) * self.width)

    def log_odds(self) -> Array:
        """[priors × width]: whether an entry is a lifetime posterior's log-odds over its prior's."""
        smoothed = self.encoding.offsets.smoothed
        return np.tile(np.arange(self.width) == (smoothed or -1), len(self.priors))


def _row(key: int, prior: Prior) -> Array:
    row = np.zeros((), _PRIOR)
    row["key"], row["alpha"], row["beta"], row["edges"] = key, prior.alpha, prior.beta, interval_edges(prior.edges)
    row["most_impressions"], row["most_evidence"] = prior.most_impressions, prior.most_evidence or math.inf
    row["follows_traffic"] = prior.most_evidence is not None
    row["standardised"] = prior.most_evidence is not None and not any(name.startswith("ad.") for name in prior.key)
    row["levelled"] = prior.is_levelled
    return row


@kernel
def _scale_traffic(usual: float, totals: Floats, scales: Array) -> None:
    for viewer in range(len(totals)):
        ratio = usual / (totals[viewer, IMPRESSIONS + DAY] + usual / 16)
        scales[viewer] = 2.0 ** (np.rint(4 * np.log2(ratio)) / 4)


@kernel
def _encode(counts: Floats, scales: Array, levellings: Array, encoding: Encoding, weights: Floats) -> None:
    for index in range(len(encoding.priors)):
        prior, empty = encoding.priors[index], -1
        for row in range(len(counts)):
            reading, out = counts[row, prior.key], weights[row, index]
            if reading[IMPRESSIONS] == 0 and empty >= 0:  # most cells are empty, and those are all alike
                for entry in range(len(out)):
                    out[entry] = weights[empty, index, entry]
                continue
            encode_reading(reading, scales[row], levellings[row], prior, encoding, out)
            empty = row if reading[IMPRESSIONS] == 0 else empty


@step
def encode_reading(
    reading: Floats, traffic_scale: float, levelling: float, prior: Any, encoding: Encoding, out: Floats
) -> None:
    offsets, scale = encoding.offsets, traffic_scale if prior.follows_traffic else 1.0
    for entry in range(len(out)):
        out[entry] = 0
    if reading[IMPRESSIONS] < 0:
        out[0] = 1
        return
    for horizon in range(HORIZONS):
        shown, clicks = np.float64(reading[IMPRESSIONS + horizon]), np.float64(reading[CLICKS + horizon])
        expected = np.float64(reading[EXPECTED + horizon])
        if shown > prior.most_evidence[horizon]:
            share = prior.most_evidence[horizon] / shown
            shown, clicks, expected = share * shown, share * clicks, share * expected
        if prior.levelled and levelling != 1 and clicks > 0:
            clicks = shown * levelling * clicks / (levelling * clicks + shown - clicks)
        if prior.standardised and expected > 0:
            usual = shown * prior.alpha / (prior.alpha + prior.beta)
            clicks, expected = min(clicks * usual / expected, shown), usual
        a, b = prior.alpha + clicks, prior.beta + shown - clicks
        if horizon == 0 and offsets.masses:
            write_masses(a, b, prior.edges, out[offsets.masses :])
        if horizon == 0 and offsets.quantiles:
            for index in range(len(_QUANTILES)):
                logit = quantile_logit(a, b, _QUANTILES[index])
                out[offsets.quantiles + index] = logit - math.log(prior.alpha / prior.beta)
        if shown < 1e-7:
            break
        if offsets.smoothed:
            out[offsets.smoothed + 2 * horizon] = _log(a * prior.beta / (b * prior.alpha))
        if offsets.smoothed and not (prior.follows_traffic and horizon == LIFETIME):  # which only ever grows
            volume = min(scale * reading[IMPRESSIONS + horizon], prior.most_impressions, prior.most_evidence[horizon])
            out[offsets.smoothed + 2 * horizon + 1] = _log(1 + volume / encoding.count_unit) / 4
        if offsets.raw:
            out[offsets.raw + horizon] = clicks / shown
        if offsets.surprise:
            out[offsets.surprise + horizon] = surprise(shown, clicks, expected, 2.0)
    if offsets.recency and reading[IMPRESSIONS] > 0:
        out[offsets.recency] = 1
        out[offsets.recency + 1] = log_age(reading[SINCE_FIRST], encoding.ages_seconds)
        if not prior.follows_traffic:  # the busier a key, the shorter the time since its last impression
            out[offsets.recency + 2] = log_age(reading[SINCE_LAST], encoding.ages_seconds)


@step
def _log(value: float) -> float:
    return math.log(np.float32(value))


@step
def surprise(shown: float, clicks: float, expected: float, damping: float) -> float:
    """Clicks over expected, as a damped Newton step in logits: Σ(click − e) / (Σe(1 − e) + damping)."""
    return min(max((clicks - expected) / (expected * (1 - expected / shown) + damping), -4.0), 4.0)


@step
def log_age(seconds: float, ages_seconds: tuple[float, float]) -> float:
    youngest, oldest = ages_seconds
    return _log(min(max(seconds, youngest), oldest) / 3600) / 4
