"""The catalogue of 10,000 ads, with one thing changed at a time."""

import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import get_args

from benchmarks.serving import load, stores, world
from benchmarks.serving.bench import Bench, cpu_seconds, rate
from benchmarks.serving.workloads import WORKLOADS

from clickprior.cli import console
from clickprior.settings import Settings
from clickprior_training.backfill import backfill
from clickprior_training.config import BackboneName

CATALOGUE = WORKLOADS["catalogue"]
IDLE_SECONDS = 2


def variants(bench: Bench) -> None:
    console.table(["Case", "Result"], [*_requests(bench), *_setups(bench)])


def backbones(bench: Bench) -> None:
    changed = {"`deepfm` with `int8 = false`": replace(CATALOGUE, int8=False)}
    changed |= {f"`{name}`": replace(CATALOGUE, backbone=name) for name in get_args(BackboneName)}
    rows = []
    for title, workload in changed.items():
        with bench.server(title, workload.model_store()) as server:
            rows.append([title, _warm_rate(server.port, workload.bodies.traffic(), 1)])
    console.table(["Backbone", "Requests a second"], rows)


def _warm_rate(port: int, traffic: load.Traffic, seconds: int) -> str:
    load.saturate(port, traffic, 1)
    return rate(load.per_second(port, traffic, seconds))


def _requests(bench: Bench) -> Iterator[tuple[str, str]]:
    seconds = bench.pace.round_seconds
    with bench.warm(CATALOGUE) as (server, traffic):
        yield "As it is", f"{rate(load.per_second(server.port, traffic, seconds))} a second"
        yield "Without events", f"{rate(load.per_second(server.port, traffic.without_events(), seconds))} a second"
        one = load.saturate(server.port, traffic.without_events(), 1, connections=1)
        yield "One connection, without events", f"median {one.p50_ms:.2f} ms, p99 {one.p99_ms:.2f} ms"
        for ads, requests in ((1, 100_000), (10, 100_000), (1_000, 10_000)):
            sized = replace(CATALOGUE.bodies, name=f"catalogue-{ads}", ads=ads, requests=requests).traffic()
            yield f"{ads:,} ad{'s' * (ads > 1)}", f"{rate(load.per_second(server.port, sized, seconds))} a second"
        time.sleep(1)
        before = cpu_seconds(server.process.pid)
        time.sleep(IDLE_SECONDS)
        yield "Idle", f"{(cpu_seconds(server.process.pid) - before) / IDLE_SECONDS:.1%} of a core"


def _setups(bench: Bench) -> Iterator[tuple[str, str]]:
    data_dir = shutil.copytree(_embedded_store(bench.reuse_store), bench.scratch / "embedded")
    for title, options, core in [
        ("Two workers, on both cores with Redis and the load", ["--workers", 2], None),
        ("The embedded store", ["--data-dir", data_dir], load.SERVER_CORE),
    ]:
        with bench.server(title, CATALOGUE.model_store(), *options, core=core) as server:
            yield title, f"{_warm_rate(server.port, CATALOGUE.bodies.traffic(), bench.pace.round_seconds)} a second"


def _embedded_store(reuse: bool) -> Path:
    """It has the training log alone."""

    def build(folder: Path) -> None:
        backfill(world.training_config(), Settings(data_dir=folder, redis_url=None, event_log=None))

    return stores.kept_dumps("embedded", stores.format_sources(), build, reuse)
