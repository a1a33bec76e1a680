"""clickprior with all its features against model servers with none, on one core each, in one run."""

import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import numpy as np
from benchmarks import charts
from benchmarks.serving import load, peers
from benchmarks.serving.workload import WORLD, Workload
from tests.support.processes import Redis, Server, free_port

from clickprior.cli import console
from clickprior.settings import Settings
from clickprior_training.backfilling import backfill
from clickprior_training.config import BackboneName

CONNECTIONS, ROUNDS = 32, 3


def rate(port: int, path: str, bodies: Path, events: Path | None = None, seconds: int = 2, rounds: int = 1) -> float:
    """After a second to warm up, the median of the rounds."""
    load.saturate(port, path, bodies, 1, CONNECTIONS, events)
    return float(
        np.median([load.saturate(port, path, bodies, seconds, CONNECTIONS, events).per_second for _ in range(rounds)])
    )


def measure_peers(work: Workload) -> dict[str, float]:
    peers.build_network(network := work.scratch / "network.onnx")
    rates = {}
    for peer in [*peers.PEERS.values(), peers.EMPTY_ROUTE]:
        bodies = load.write_bodies(
            work.scratch / "ids", (peer.body(peers.random_ids(work.random, 100)) for _ in range(2000))
        )
        with peer.serve(network, port := free_port(), load.SERVER_CORE):
            rates[peer.name] = rate(port, peer.path, bodies, rounds=ROUNDS)
    with load.on_core(load.SERVER_CORE):
        rates["The floor"] = 1 / (1 / rates.pop(peers.EMPTY_ROUTE.name) + peers.network_seconds(network, 100))
    return rates


def proc(pid: int, file: str, field: str) -> int:
    return int(re.search(rf"{field}\s*:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text())[1])


def cpu_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / 100


def default_cases(work: Workload, server: Server, events: Path, peer_rate: float, found: dict[str, str]) -> None:
    port, bodies = server.port, work.requests(100)
    found["The same without events"] = f"{rate(port, '/score', bodies):,.0f} a second"
    one = load.saturate(port, "/score", bodies, 2, 1)
    found["One connection, without events"] = f"median {one.p50_ms:.2f} ms, p99 {one.p99_ms:.2f} ms"
    for name, pace in (("the fastest peer's maximum", peer_rate), ("half of that", peer_rate / 2)):
        median, p99 = load.percentiles(load.paced(port, "/score", bodies, 4, pace, events))
        found[f"A fixed rate: {name}, {pace:,.0f} a second"] = f"median {median:.1f} ms, p99 {p99:.1f} ms"
    batches = load.saturate(port, "/events", bodies, 3, 4, events, every=0).per_second
    found["`/events` alone, in batches of 100"] = f"{batches * load.EVENTS_PER_BATCH:,.0f} events a second"
    found["Every ad's attributes inline"] = (
        f"{rate(port, '/score', work.requests(100, inline=True), events):,.0f} a second"
    )
    for ads in (1, 10, 1000):
        found[f"{ads:,} ads"] = f"{rate(port, '/score', work.requests(ads), events):,.0f} a second"
    unseen = load.saturate(port, "/score", work.requests(100, prefix="new"), 3, CONNECTIONS, events).per_second
    found["Users and inline ads that were never seen"] = f"{unseen:,.0f} a second"
    time.sleep(1)
    before = cpu_seconds(server.process.pid)
    time.sleep(3)
    found["Idle"] = f"{(cpu_seconds(server.process.pid) - before) / 3:.1%} of a core"


def other_setups(work: Workload, redis: Redis, events: Path, found: dict[str, str]) -> None:
    bodies, models = work.requests(100), work.model_store()
    with work.server(redis, models, "--workers", "2", core=None) as server:
        found["Two workers, on both cores with Redis and the load"] = (
            f"{rate(server.port, '/score', bodies, events):,.0f} a second"
        )
    for name in get_args(BackboneName)[1:]:
        with work.server(redis, work.model_store(name)) as server:
            found[f"`{name}`"] = f"{rate(server.port, '/score', bodies, events, 1):,.0f} a second"
    with work.server(redis, models) as server:
        for first in range(WORLD.ads, 1_000_000, WORLD.ads):
            server.http.put(
                "/ads", json={"ads": [ad | {"id": f"a{first + n}"} for n, ad in enumerate(work.ads)]}
            ).raise_for_status()
        million = rate(server.port, "/score", work.requests(100, catalogue=1_000_000), events)
        found["A million ads in the catalogue, drawn evenly"] = f"{million:,.0f} a second"
    backfill(work.config, Settings(data_dir=work.scratch / "data", event_log=str(work.scratch / "empty")))
    with work.server(None, models) as server:
        found["The embedded store"] = f"{rate(server.port, '/score', work.requests(100), events):,.0f} a second"


def main() -> None:
    with TemporaryDirectory(dir=Path.cwd() / ".benchmarks") as scratch:
        work, found = Workload(Path(scratch)), dict[str, str]()
        stores = {"clickprior, int8": work.model_store(int8=True), "clickprior": work.model_store()}
        rates, events, bodies = measure_peers(work), work.events(), work.requests(100)
        fastest = max(value for name, value in rates.items() if name != "The floor")
        with work.redis() as redis:
            for name, models in stores.items():
                with work.server(redis, models) as server:
                    rates[name] = rate(server.port, "/score", bodies, events, rounds=ROUNDS)
                    if name == "clickprior":
                        default_cases(work, server, events, fastest, found)
            console.table(
                ["Server", "Requests a second", "clickprior over it"],
                ([name, f"{value:,.0f}", f"{rates['clickprior'] / value:.2f}×"] for name, value in rates.items()),
            )
            charts.bars("serving.svg", "Requests a second on one core, 100 ads each", rates)
            try:
                other_setups(work, redis, events, found)
            finally:
                console.table(["Case", "Result"], found.items())


if __name__ == "__main__":
    main()
