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
from clickprior_training.backfill import backfill
from clickprior_training.config import BackboneName

CONNECTIONS, ROUNDS = 32, 3


def rate(port: int, path: str, bodies: Path, events: Path | None = None, seconds: int = 2) -> float:
    """After a second to warm up."""
    load.saturate(port, path, bodies, 1, CONNECTIONS, events)
    return load.saturate(port, path, bodies, seconds, CONNECTIONS, events).per_second


def against_peers(work: Workload, server: Server, events: Path) -> dict[str, np.ndarray]:
    """For each peer, [rounds, 3]: its rate, and ours with catalogue ads and with inline ones.

    The machine's speed drifts, so the three take turns, and only figures of one round are compared.
    """
    peers.build_network(network := work.scratch / "network.onnx")
    ours, found = [work.requests(100), work.requests(100, inline=True)], {}
    for peer in [*peers.PEERS.values(), peers.EMPTY_ROUTE]:
        bodies = (peer.body(peers.random_ids(work.random, 100)) for _ in range(2000))
        with peer.serve(network, port := free_port(), load.SERVER_CORE):
            turns = [(port, peer.path, load.write_bodies(work.scratch / "ids", bodies), None)]
            turns += [(server.port, "/score", own, events) for own in ours]
            rounds = [
                [load.saturate(*turn[:3], 2, CONNECTIONS, turn[3]).per_second for turn in turns]
                for _ in range(1 + ROUNDS)
            ]
        found[peer.name] = np.array(rounds[1:])  # the first warms up
    found["The floor"] = floor = found.pop(peers.EMPTY_ROUTE.name)
    with load.on_core(load.SERVER_CORE):
        floor[:, 0] = 1 / (1 / floor[:, 0] + peers.network_seconds(network, 100))
    return found


def proc(pid: int, file: str, field: str) -> int:
    return int(re.search(rf"{field}\s*:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text())[1])


def cpu_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / 100


def default_cases(
    work: Workload, server: Server, events: Path, peer_rates: dict[str, float], found: dict[str, str]
) -> None:
    port, bodies = server.port, work.requests(100)
    found["The same without events"] = f"{rate(port, '/score', bodies):,.0f} a second"
    one = load.saturate(port, "/score", bodies, 2, 1)
    found["One connection, without events"] = f"median {one.p50_ms:.2f} ms, p99 {one.p99_ms:.2f} ms"
    for name, pace in peer_rates.items():
        median, p99 = load.percentiles(load.paced(port, "/score", bodies, 4, pace, events))
        found[f"A fixed {pace:,.0f} a second: {name}"] = f"median {median:.1f} ms, p99 {p99:.1f} ms"
    before = cpu_seconds(server.process.pid)
    taken = load.saturate(port, "/events", bodies, 3, CONNECTIONS, events, every=0).per_second * load.EVENTS_PER_BATCH
    busy = (cpu_seconds(server.process.pid) - before) / 3
    found["`/events` alone, in batches of 100"] = f"{taken:,.0f} events a second, on {busy:.0%} of the core"
    for ads in (1, 10, 1000):
        found[f"{ads:,} ad{'s' * (ads > 1)}"] = f"{rate(port, '/score', work.requests(ads), events):,.0f} a second"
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
    with work.server(redis, work.model_store(int8=False)) as server:
        found["`int8 = false`"] = f"{rate(server.port, '/score', bodies, events):,.0f} a second"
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
    backfill(
        work.config, Settings(data_dir=work.scratch / "data", redis_url=None, event_log=str(work.scratch / "empty"))
    )
    with work.server(None, models) as server:
        found["The embedded store"] = f"{rate(server.port, '/score', work.requests(100), events):,.0f} a second"


def beside(rounds: np.ndarray, column: int) -> list[str]:
    return [f"{np.median(rounds[:, column]):,.0f}", f"{np.median(rounds[:, column] / rounds[:, 0]):.2f}×"]


def main() -> None:
    with TemporaryDirectory(dir=Path.cwd() / ".benchmarks") as scratch:
        work, found = Workload(Path(scratch)), dict[str, str]()
        models, events = work.model_store(), work.events()
        with work.redis() as redis:
            with work.server(redis, models) as server:
                rounds = against_peers(work, server, events)
                rates = {name: float(np.median(own[:, 0])) for name, own in rounds.items()}
                console.table(
                    ["Server", "Requests a second", "clickprior beside it", "Ratio", "With inline ads", "Ratio"],
                    ([name, f"{rates[name]:,.0f}", *beside(own, 1), *beside(own, 2)] for name, own in rounds.items()),
                )
                paces = {f"the maximum of {name}": rates[name] for name in (max(peers.PEERS, key=rates.get), "BentoML")}
                default_cases(work, server, events, paces, found)
            rates["clickprior"] = float(np.median([own[:, 1] for own in rounds.values()]))
            charts.bars("serving.svg", "Requests a second on one core, 100 ads each", rates)
            try:
                other_setups(work, redis, events, found)
            finally:
                console.table(["Case", "Result"], found.items())


if __name__ == "__main__":
    main()
