"""A worker's totals, without a server."""

import errno
import os

from clickprior.http import board
from clickprior.http.metrics import KEPT_VERSIONS, Metrics, Upkeep
from clickprior.meter import MOST_NAMES, Meter
from clickprior.schemas import ModelResponse


def lines(metrics, name):
    text = metrics.render(ModelResponse(model_version=None), Upkeep()).decode()
    return [line for line in text.splitlines() if line.startswith(f"clickprior_{name}")]


def test_lines_do_not_grow_with_promotions_or_with_callers_names():
    metrics = Metrics(meter := Meter())
    for number in range(3 * MOST_NAMES):
        meter.counts["ads_scored", f"v{number}"] += 1
        meter.scores[f"v{number}"].append(0.1)
        meter.note_ignored(f"user.n{number}")
        metrics.report()
    assert len(lines(metrics, "ads_scored_total")) == len(lines(metrics, "score_count")) == KEPT_VERSIONS
    assert f'"v{number}"' in lines(metrics, "ads_scored_total")[-1]
    assert len(lines(metrics, "ignored_attributes_total")) == MOST_NAMES + 1


def test_a_worker_counts_on_when_nothing_can_be_written(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(os, "pwrite", full)
    with board.offered(2):
        metrics = Metrics(meter := Meter())
        meter.counts["events", "accepted"] += 3
        assert 'clickprior_events_total{outcome="accepted"} 3.0' in lines(metrics, "events_total")
