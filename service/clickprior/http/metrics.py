"""Prometheus metrics.

Each worker adds its meter to counters in files that all the workers of a server share, so any of them can
answer for all, and a worker's restart loses nothing but its last moment.
"""

import asyncio
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from clickprior.events.event_log import Waiting
from clickprior.meter import Meter
from clickprior.schemas import ModelResponse

REPORT_SECONDS = 0.25
MAX_IGNORED_NAMES = 100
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


class Metrics:
    def __init__(self, meter: Meter) -> None:
        self._meter, self._registry = meter, CollectorRegistry()
        self._counters = {
            name: Counter(f"clickprior_{name}", text, labels, registry=self._registry)
            for name, (text, *labels) in _COUNTERS.items()
        }
        # A Histogram takes one value at a time. Counters take a whole batch, and are read back as histograms.
        self._bins = Counter("bins", "", ["histogram", "label", "bin"], registry=self._registry)
        started = Gauge(
            "clickprior_start_time_seconds",
            "When the server's counters began.",
            registry=self._registry,
            multiprocess_mode="min",
        )
        started.set_to_current_time()
        self._ignored_names: set[str] = set()
        for counter in [("shed_requests", "/score"), ("events", "accepted"), ("events", "duplicate")]:
            meter.counts[counter] += 0

    async def keep_reporting(self) -> None:
        try:
            while True:
                await asyncio.sleep(REPORT_SECONDS)
                self.report()
        finally:
            self.report()

    def report(self) -> None:
        meter = self._meter
        for (name, *labels), count in meter.counts.items():
            if name == "ignored_attributes":
                if len(self._ignored_names) < MAX_IGNORED_NAMES:
                    self._ignored_names.add(labels[0][:80])
                labels = [labels[0][:80] if labels[0][:80] in self._ignored_names else "(others)"]
            (self._counters[name].labels(*labels) if labels else self._counters[name]).inc(count)
        for histogram, measured in zip(_HISTOGRAMS, (meter.seconds, meter.scores), strict=True):
            for label, values in measured.items():
                array = np.fromiter(values, float, len(values))
                self._bins.labels(histogram, label, "sum").inc(array.sum())
                for index, count in enumerate(np.bincount(np.searchsorted(_HISTOGRAMS[histogram][2], array)).tolist()):
                    if count:
                        self._bins.labels(histogram, label, index).inc(count)
            measured.clear()
        meter.counts.clear()

    def render(self, model: ModelResponse, store_up: bool, store_behind: bool, tail: Waiting) -> bytes:
        self.report()
        source: Any = MultiProcessCollector(None) if "PROMETHEUS_MULTIPROC_DIR" in os.environ else self._registry
        return generate_latest(_Collected([*source.collect(), *_upkeep(store_up, store_behind, tail)], model))


class _Collected:
    def __init__(self, families: list[Metric], model: ModelResponse) -> None:
        self._families, self._model = families, model

    def collect(self) -> Iterator[Metric]:
        for family in self._families:
            yield from _histograms(family) if family.name == "bins" else [family]
        yield from _versions(self._model)
        yield _training_missing_shares(self._model)


def _histograms(bins: Metric) -> Iterator[Metric]:
    found: dict[tuple[str, str], dict[str, float]] = {}
    for sample in bins.samples:
        if sample.name == "bins_total":
            found.setdefault((sample.labels["histogram"], sample.labels["label"]), {})[sample.labels["bin"]] = (
                sample.value
            )
    for name, (text, label_name, edges) in _HISTOGRAMS.items():
        family = HistogramMetricFamily(f"clickprior_{name}", text, labels=[label_name])
        for (histogram, label), counts in found.items():
            if histogram == name:
                totals = np.cumsum([counts.get(str(index), 0) for index in range(len(edges) + 1)]).tolist()
                family.add_metric([label], list(zip([*map(str, edges), "+Inf"], totals, strict=True)), counts["sum"])
        yield family


def _upkeep(store_up: bool, store_behind: bool, tail: Waiting) -> Iterator[Metric]:
    age_seconds = max(time.time() - tail.since, 0) if tail.since else 0
    yield GaugeMetricFamily("clickprior_store_up", "1 if the store answers.", int(store_up))
    yield GaugeMetricFamily("clickprior_store_behind", "1 if the store is emptied or behind.", int(store_behind))
    yield GaugeMetricFamily("clickprior_tail_bytes", "Logged events that wait to be folded.", tail.size_bytes)
    yield GaugeMetricFamily("clickprior_tail_age_seconds", "How long the oldest of them has waited.", age_seconds)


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
