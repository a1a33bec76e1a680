"""Prometheus metrics, summed over a server's workers. A worker's restart loses nothing but its last moment."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from clickprior.events.event_log import Waiting
from clickprior.http.board import Board, Totals
from clickprior.meter import Meter
from clickprior.schemas import ModelResponse

REPORT_SECONDS = 0.25
KEPT_VERSIONS = 8
"""Only those that scored last keep their lines."""
_BY_VERSION = ("ads_scored", "score")
_STARTED = "start_time_seconds"
_COUNTERS = {
    "requests": ("Requests answered.", "route", "status"),
    "shed_requests": ("Requests refused because the worker was at capacity.", "route"),
    "degraded_requests": ("Scoring requests answered without the store, or from one that is behind.",),
    "ads_scored": ("Ads scored.", "version"),
    "events": ("Events acknowledged.", "outcome"),
    "ignored_attributes": ("Requests with an attribute that the model does not read.", "name"),
    "sampled_values": ("Ids and categories looked at, in one batch of 16.", "kind"),
    "unknown_values": ("Those of the sampled values that have no trained row: cold ids and unseen categories.", "kind"),
    "sampled_fields": ("Values of each field looked for, in one batch of 16.", "field"),
    "missing_fields": ("Those of the sampled fields that neither the request nor the catalogue had.", "field"),
}
_HISTOGRAMS = {
    "latency_seconds": (
        "Time in a route, or in one stage of scoring.",
        "stage",
        [1e-4, 2e-4, 3e-4, 5e-4, 7e-4, 1e-3, 2e-3, 3e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.5, 2],
    ),
    "score": (
        "A sample of the scores.",
        "version",
        [1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8],
    ),
}


class Upkeep(NamedTuple):
    store_up: bool = True
    store_behind: bool = False
    store_may_evict: bool = False
    tail: Waiting = Waiting()


class Metrics:
    def __init__(self, meter: Meter) -> None:
        self._meter, self._board = meter, Board()
        self._totals = defaultdict(float, self._board.inherited())
        # The time is a label, so that adding the workers' totals up keeps each one's.
        if not any(name == _STARTED for name, *_ in self._totals):
            self._totals[_STARTED, str(time.time())] = 1
        self._versions = dict.fromkeys(series[1] for series in self._totals if series[0] in _BY_VERSION)
        meter.ignored_names.update(series[1] for series in self._totals if series[0] == "ignored_attributes")
        expected = [("shed_requests", "/score"), ("degraded_requests",), ("requests", "/score", 500)]
        for counter in [*expected, ("events", "accepted"), ("events", "duplicate")]:
            meter.counts[counter] += 0

    async def keep_reporting(self) -> None:
        try:
            while True:
                await asyncio.sleep(REPORT_SECONDS)
                self.report()
        finally:
            self.report()

    def report(self) -> None:
        meter, totals = self._meter, self._totals
        for series, count in meter.counts.items():
            totals[tuple(map(str, series))] += count
            if series[0] == "ads_scored":
                self._note_version(series[1])
        meter.counts.clear()
        for histogram, measured in zip(_HISTOGRAMS, (meter.seconds, meter.scores), strict=True):
            for label, values in measured.items():
                array = np.fromiter(values, float, len(values))
                totals[histogram, label, "sum"] += float(array.sum())
                for index, count in enumerate(np.bincount(np.searchsorted(_HISTOGRAMS[histogram][2], array)).tolist()):
                    totals[histogram, label, str(index)] += count
            measured.clear()
        self._board.post(totals)

    def _note_version(self, version: str) -> None:
        self._versions[version] = self._versions.pop(version, None)
        if len(self._versions) > KEPT_VERSIONS:
            del self._versions[oldest := next(iter(self._versions))]
            for series in [series for series in self._totals if series[0] in _BY_VERSION and series[1] == oldest]:
                del self._totals[series]

    def render(self, model: ModelResponse, upkeep: Upkeep) -> bytes:
        self.report()
        totals = self._board.with_the_others(self._totals)
        families = [*_counters(totals), *_histograms(totals), *_upkeep(upkeep), *_versions(model)]
        return generate_latest(_Collected([*families, _training_missing_shares(model)]))


class _Collected(NamedTuple):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _counters(totals: Totals) -> Iterator[Metric]:
    for name, (text, *labels) in _COUNTERS.items():
        family = CounterMetricFamily(f"clickprior_{name}", text, labels=labels)
        for series, count in totals.items():
            if series[0] == name:
                family.add_metric(series[1:], count)
        yield family
    started = min(float(series[1]) for series in totals if series[0] == _STARTED)
    yield GaugeMetricFamily(f"clickprior_{_STARTED}", "When the server's counters began.", started)


def _histograms(totals: Totals) -> Iterator[Metric]:
    for name, (text, label_name, edges) in _HISTOGRAMS.items():
        family = HistogramMetricFamily(f"clickprior_{name}", text, labels=[label_name])
        for label in dict.fromkeys(series[1] for series in totals if series[0] == name):
            counts = np.cumsum([totals.get((name, label, str(index)), 0) for index in range(len(edges) + 1)]).tolist()
            buckets = list(zip([*map(str, edges), "+Inf"], counts, strict=True))
            family.add_metric([label], buckets, totals[name, label, "sum"])
        yield family


def _upkeep(upkeep: Upkeep) -> Iterator[Metric]:
    tail = upkeep.tail
    gauges = {
        "store_up": ("1 if the store answers.", upkeep.store_up),
        "store_behind": ("1 if the store is emptied or behind.", upkeep.store_behind),
        "store_may_evict": ("1 if Redis drops keys when it is full.", upkeep.store_may_evict),
        "tail_bytes": ("Logged events that wait to be folded.", tail.size_bytes),
        "tail_age_seconds": ("How long the oldest has waited.", max(time.time() - tail.since, 0) if tail.since else 0),
    }
    for name, (text, value) in gauges.items():
        yield GaugeMetricFamily(f"clickprior_{name}", text, float(value))


def _training_missing_shares(model: ModelResponse) -> Metric:
    text = "Of the live version's training rows, the share that lacked each field."
    family = GaugeMetricFamily("clickprior_training_missing_share", text, labels=["field"])
    for field, share in model.live.missing_shares.items() if model.live else ():
        family.add_metric([field], share)
    return family


def _versions(model: ModelResponse) -> Iterator[Metric]:
    """Outcomes come from the store, so every replica reports the same figures, for the whole fleet."""
    in_use = GaugeMetricFamily("clickprior_version_in_use", "The share of traffic.", labels=["version", "role"])
    outcomes = {
        field: GaugeMetricFamily(f"clickprior_live_{field}", text, labels=["version"])
        for field, text in {
            "impressions": "Impressions that carried this version's score.",
            "clicks": "Their clicks.",
            "predicted_clicks": "The sum of their scores.",
            "log_loss": "Their log loss.",
            "recent_calibration": "Predicted over observed clicks, with a half-life of one hour.",
        }.items()
    }
    for role in ("live", "canary", "shadow"):
        if info := getattr(model, role):
            in_use.add_metric([info.version, role], info.share)
            for field, family in outcomes.items():
                if (value := getattr(info.outcomes, field, None)) is not None:
                    family.add_metric([info.version], value)
    yield from (in_use, *outcomes.values())
    yield GaugeMetricFamily("clickprior_refused_versions", "Named by the pointer, but not usable.", len(model.refused))
    held = int(model.hold is not None)
    yield GaugeMetricFamily("clickprior_promotion_held", "1 while a rollback holds automatic promotion.", held)
