"""What every section shares: a scratch folder, Redis, clickprior under watch, and taking turns."""

import argparse
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NamedTuple

import numpy as np
from benchmarks.serving import stores, world
from benchmarks.serving.load import LOAD_CORE, SERVER_CORE, Traffic, saturate
from benchmarks.serving.workloads import Workload
from prometheus_client.parser import text_string_to_metric_families
from tests.support.processes import Redis, Server

SETTLE_SECONDS = 0.1
NOTABLY_IDLE = 0.1
LOADED = ("/score", "/events")
Turn = Callable[[], float]
"""Loads a server once, and returns a figure."""


class Pace(NamedTuple):
    rounds: int = 3
    round_seconds: int = 2
    warm_up_seconds: int = 4

    @property
    def all_seconds(self) -> int:
        return self.rounds * self.round_seconds


BRIEF = Pace(rounds=1, round_seconds=1, warm_up_seconds=1)


def parser(description: str, sections: Sequence[str], also: Sequence[str] = ()) -> argparse.ArgumentParser:
    """`also` names parts of the sections, which can be chosen too."""
    found = argparse.ArgumentParser(description=description)
    found.add_argument("--only", nargs="+", choices=[*sections, *also], default=sections)
    found.add_argument("--brief", action="store_true", help="just long enough to see that it works")
    found.add_argument("--reuse-store", action="store_true", help="take the newest dump, whatever code laid it out")
    return found


class Bench(ExitStack):
    """A run that had a failed or degraded answer goes on to its end, and then fails."""

    def __init__(self, pace: Pace, reuse_store: bool) -> None:
        super().__init__()
        self.pace, self.reuse_store, self.faults = pace, reuse_store, list[str]()
        world.FOLDER.mkdir(parents=True, exist_ok=True)
        self.scratch = Path(self.enter_context(TemporaryDirectory(dir=world.FOLDER, prefix="scratch-")))

    @cached_property
    def redis(self) -> Redis:
        return self.enter_context(stores.restored(stores.backfilled(self.reuse_store) / "0.rdb", self.scratch))

    @contextmanager
    def server(
        self, name: str, models: Path, *options: object, core: int | None = SERVER_CORE, may_shed: bool = False
    ) -> Iterator[Server]:
        """A new clickprior, on the one Redis unless `options` name a store."""
        if not {"--redis-url", "--data-dir"} & set(options):
            options = (*options, "--redis-url", self.redis.url)
        folder = Path(mkdtemp(dir=self.scratch))
        with Server(folder, "--model-store", models, *options, core=core) as server:
            print(f"{name}: process {server.process.pid}", flush=True)
            yield server
            time.sleep(0.3)  # for every worker to report
            for fault in _faults(server.http.get("/metrics").raise_for_status().text, may_shed):
                self.fail(f"{name}: {fault}")
        shutil.rmtree(folder)

    @contextmanager
    def warm(self, workload: Workload, *options: object, **keywords: Any) -> Iterator[tuple[Server, Traffic]]:
        """A new clickprior that has had the start of a workload, and the rest of it."""
        traffic = workload.bodies.traffic()
        with self.server(workload.title, workload.model_store(), *options, **keywords) as server:
            saturate(server.port, traffic, self.pace.warm_up_seconds)
            yield server, traffic

    def fail(self, fault: str) -> None:
        print(f"FAILED. {fault}", flush=True)
        self.faults.append(fault)

    def finish(self) -> None:
        if self.faults:
            raise SystemExit("\n".join(["The run failed, so its figures do not count.", *self.faults]))

    def take_turns(self, turns: Mapping[str, Turn]) -> dict[str, np.ndarray]:
        """Each one's figure in each round. The machine's speed drifts, so compare only figures of one round.

        It says so if a server's core was left idle, since something else then set the pace.
        """
        figures = {name: np.empty(self.pace.rounds) for name in turns}
        idle = {name: np.empty((self.pace.rounds, 2)) for name in turns}
        for number in range(self.pace.rounds):
            for name, turn in turns.items():
                time.sleep(SETTLE_SECONDS)
                before, started = _idle_seconds(), time.perf_counter()
                figures[name][number] = turn()
                idle[name][number] = (_idle_seconds() - before) / (time.perf_counter() - started)
        for name, shares in idle.items():
            server_idle, load_idle = np.median(shares, axis=0)
            if server_idle > NOTABLY_IDLE:
                print(f"{name}: the server's core was {server_idle:.0%} idle, and the load's {load_idle:.0%}.")
        return figures


def _idle_seconds() -> np.ndarray:
    """Of the server's core and the load's, waits for the disk included."""
    cores = {name: ticks for name, *ticks in map(str.split, Path("/proc/stat").read_text().splitlines())}
    idle_ticks = [sum(map(int, cores[f"cpu{core}"][3:5])) for core in (SERVER_CORE, LOAD_CORE)]
    return np.array(idle_ticks) / os.sysconf("SC_CLK_TCK")


def _faults(metrics: str, may_shed: bool) -> Iterator[str]:
    samples = [sample for family in text_string_to_metric_families(metrics) for sample in family.samples]
    if not any(sample.name == "clickprior_requests_total" and sample.value for sample in samples):
        yield "the metrics show no requests"
    allowed = ("200", "503") if may_shed else ("200",)
    for name, labels, count, *_ in samples:
        if not count:
            continue
        if name == "clickprior_degraded_requests_total":
            yield f"{count:,.0f} degraded answers"
        elif name == "clickprior_events_total" and labels["outcome"] == "duplicate":
            yield f"{count:,.0f} events were not new"
        elif name == "clickprior_shed_requests_total" and not may_shed:
            yield f"{count:,.0f} requests to {labels['route']} were shed"
        elif name == "clickprior_requests_total" and labels["route"] in LOADED and labels["status"] not in allowed:
            yield f"{count:,.0f} answers of {labels['status']} from {labels['route']}"


def meet_every_ad(server: Server) -> None:
    """As a worker has after some minutes of traffic. Their counts are stale again within a second."""
    for ids in world.ads()["ad_id"].to_frame().iter_slices(1000):
        server.score({}, ids.to_series().to_list())


class Cost(NamedTuple):
    per_second: float
    cpu_microseconds: float
    """The worker's own, for each request with its event."""


def cost(server: Server, traffic: Traffic, seconds: int) -> Cost:
    before = cpu_seconds(server.process.pid)
    served = saturate(server.port, traffic, seconds)
    return Cost(served.per_second, 1e6 * (cpu_seconds(server.process.pid) - before) / served.requests)


def rate(figures: np.ndarray | float) -> str:
    return f"{np.median(figures):,.0f}"


def ratio(figures: np.ndarray, others: np.ndarray) -> str:
    """The median of the rounds' own ratios."""
    return f"{np.median(figures / others):.2f}×"


def process_status(pid: int, field: str) -> int:
    return int(re.search(rf"{field}\s*:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def cpu_seconds(pid: int) -> float:
    """Of all the process's threads."""
    return time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid(3) makes it
