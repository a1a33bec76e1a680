"""What is measured on training rows before any fitting: vocabularies, priors and the scales of numbers."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from clickprior.arrays import Array, Tokens
from clickprior.attributes.fields import Fields
from clickprior.counts.cells import HORIZONS, IDLE_SECONDS, IMPRESSIONS, LIFETIME
from clickprior.counts.counting import Counts
from clickprior.counts.keys import AD, ALWAYS, Key, Keys
from clickprior.features.calendar import Calendar, CalendarPart, hours_of_week
from clickprior.features.content import VectorScale
from clickprior.features.counts import Prior
from clickprior.features.numbers import BUCKETS, NumberEncoding
from clickprior.features.vocabulary import Vocabulary
from clickprior_training.config import Config
from clickprior_training.logs.rows import Rows
from clickprior_training.replay.priors import fit_prior
from clickprior_training.replay.replay import Window

TABLES = ("categories", "users", "ads")
EVIDENCE_QUANTILE = 0.9
VECTOR_ROWS = 20_000
DAYS_FOR_HOUR, DAYS_FOR_WEEKDAY = 4, 18
"""The training rows must fall on this many days."""
FEWEST_HOURS = 6
"""A log with fewer different hours holds dates, or the times of a batch job."""


@dataclass
class TokenFrequencies:
    """How many rows had each token."""

    _batches: list[tuple[Tokens, Array]] = field(default_factory=list)

    def add(self, tokens: Tokens) -> None:
        self._batches.append(np.unique(tokens[tokens != 0], return_counts=True))
        if sum(len(tokens) for tokens, _ in self._batches[1:]) > len(self._batches[0][0]):
            self.totals()

    def of(self, tokens: Tokens) -> Array:
        known, counts = self.totals()
        return np.append(0, counts)[Vocabulary.of(known, np.arange(1, len(known) + 1)).rows(tokens)]

    def totals(self) -> tuple[Tokens, Array]:
        if len(self._batches) > 1:
            tokens, places = np.unique(np.concatenate([part[0] for part in self._batches]), return_inverse=True)
            self._batches = [(tokens, np.bincount(places, np.concatenate([part[1] for part in self._batches])))]
        return self._batches[0]


def token_frequencies(chunks: Iterable[Rows]) -> dict[str, TokenFrequencies]:
    """The tokens of each embedding table."""
    frequencies = {name: TokenFrequencies() for name in TABLES}
    for rows in chunks:
        frequencies["users"].add(rows.viewer.tokens[:, 0])
        frequencies["ads"].add(rows.ad.tokens[:, 0])
        for side in (rows.viewer, rows.ad):
            frequencies["categories"].add(np.concatenate([side.tokens[:, 1:].ravel(), side.items.ravel()]))
        frequencies["categories"].add(np.concatenate([rows.pair.tokens.ravel(), rows.pair.items.ravel()]))
    return frequencies


def fit_priors(counts: Counts, keys: list[Key], least_strength: float) -> list[Prior]:
    """From the lifetime totals of a sample of the cells that replay holds."""
    names = counts.records.names()
    found = []
    for part in np.array_split(names, 1 + len(names) // 4096):
        cells, _ = counts.records.cells(part)
        kinds, shown, clicks = cells["kind"] >> 1, cells["impressions"][:, 0], cells["clicks"][:, 0]
        found.append([(shown[own], clicks[own]) for own in kinds == counts.keys.table["kind"][:, None] >> 1])
    priors = []
    for key in keys:
        shown, clicks = map(np.concatenate, zip(*(part[counts.keys.names.index(key)] for part in found), strict=True))
        every = 1 + len(shown) // 500_000
        prior = fit_prior(key, shown[::every], clicks[::every], least_strength)
        priors.append(prior.model_copy(update={"most_impressions": float(shown.max(initial=1.0))}))
    return priors


def with_most_evidence(prior: Prior, keys: Keys, recent: Window) -> Prior:
    """A shared key's evidence is capped where that of the training rows thins out."""
    key = keys.names.index(prior.key)
    if keys.table["personal"][key] or not len(recent.rows.time):
        return prior
    impressions = recent.readings.counts[:, key, IMPRESSIONS : IMPRESSIONS + HORIZONS]
    weights = recent.rows.weight + 1e-12
    most = np.quantile(impressions, EVIDENCE_QUANTILE, axis=0, weights=weights, method="inverted_cdf")
    most[LIFETIME] = max(most[LIFETIME], prior.alpha + prior.beta)
    return prior.model_copy(update={"most_evidence": most.clip(1).tolist()})


def muted(priors: list[Prior], recent: Window) -> list[Prior]:
    """Where a row is an ad's whole life, it teaches nothing of live counts: the network gets none of the ads' keys."""
    has_counts = recent.readings.counts[:, AD, IMPRESSIONS] > 0
    if ALWAYS[AD] not in [prior.key for prior in priors] or has_counts.mean() > 1 - EVIDENCE_QUANTILE:
        return priors
    silent = {"most_evidence": [0.0] * HORIZONS}
    return [
        prior.model_copy(update=silent) if all(name.startswith("ad.") for name in prior.key) else prior
        for prior in priors
    ]


def fit_knots(values: Array, rows: Rows, encoding: NumberEncoding) -> list[float]:
    """The anchors or edges for one column. The outer 0.1% at each end is clipped, so no outlier sets the scale."""
    known = np.isfinite(values)
    if not known.any():
        return [0.0] * (BUCKETS + 1)
    values = values[known].clip(-1e30, 1e30)
    knots = np.quantile(values, np.linspace(0.001, 0.999, BUCKETS + 1))
    if encoding in ("gravity", "softmax", "equal_width"):
        knots = np.linspace(knots[0], knots[-1], BUCKETS + 1)
    elif encoding == "tree":
        from sklearn.tree import DecisionTreeRegressor

        tree = DecisionTreeRegressor(max_leaf_nodes=BUCKETS, min_samples_leaf=0.02, random_state=0)
        tree.fit(values[:, None], rows.label[known], rows.weight[known] + 1e-9)
        splits = np.sort(tree.tree_.threshold[tree.tree_.feature == 0]).clip(knots[0], knots[-1])
        knots = np.concatenate([knots[:1], splits, np.full(BUCKETS - len(splits), knots[-1])])
    return [float(knot) for knot in knots]


def vector_scales(fields: Fields, rows: Rows) -> dict[str, VectorScale]:
    scales = {}
    for side, values in zip(fields.sides, rows.sides, strict=True):
        for column, vectors in zip(side.vectors, side.split_vectors(values.vectors), strict=True):
            known = vectors[~np.isnan(vectors[:, 0])][-VECTOR_ROWS:].astype(np.float64)
            known = known if len(known) else np.zeros((1, column.size))
            mean = np.clip(known, *np.quantile(known, [0.01, 0.99], axis=0, method="nearest")).mean(axis=0)
            radius = float(np.quantile(np.linalg.norm(known - mean, axis=1), 0.75))
            scales[str(column)] = VectorScale(mean.tolist(), min(radius, 1e30) if radius > 1e-30 else 1.0)
    return scales


def missing_shares(fields: Fields, chunks: Iterable[Rows]) -> dict[str, float]:
    """For each field, the share of the rows that lack it."""
    names = [str(column) for side in fields.sides for column in side.columns]
    lacking, size = np.zeros(len(names)), 0
    for rows in chunks:
        missing = [side.missing_in(values) for side, values in zip(fields.sides, rows.sides, strict=True)]
        lacking += np.hstack(missing).sum(axis=0)
        size += len(rows.time)
    return dict(zip(names, (lacking / size).tolist(), strict=True))


def learnable_calendar(config: Config, times: Array) -> Calendar:
    """The parts of these times that come round often enough to be told from drift, and that no column has already."""
    zone, parts = config.time_zone, list[CalendarPart]()
    if config.has_times and config.model.calendar:
        days = len(np.unique(times // 86_400))
        weekdays, hours = np.divmod(np.unique(hours_of_week(times, zone)), 24)
        own = {name.strip().lower() for group in config.groups.values() for name in group.names}
        if days >= DAYS_FOR_HOUR and len(set(hours)) >= FEWEST_HOURS and "hour" not in own:
            parts.append("hour")
        if days >= DAYS_FOR_WEEKDAY and len(set(weekdays)) > 1 and "weekday" not in own:
            parts.append("weekday")
    return Calendar(parts=parts, time_zone=zone)


def age_range(delay_seconds: float, duration_seconds: float) -> tuple[float, float]:
    """An age outside what training saw reads as the nearest that it did."""
    youngest = max(delay_seconds, 1.0)
    return youngest, max(youngest, min(duration_seconds, 10 * IDLE_SECONDS))
