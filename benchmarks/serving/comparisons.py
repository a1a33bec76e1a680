"""clickprior beside its peers. They take turns on one core."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
from benchmarks.serving import load, peers, stores
from benchmarks.serving.bench import Bench, Turn, cost, meet_every_ad, rate, ratio
from benchmarks.serving.peers import hand_built
from benchmarks.serving.peers.network import PRECISIONS, network
from benchmarks.serving.peers.peer import Peer, Running
from benchmarks.serving.peers.routes import Route
from benchmarks.serving.workloads import WORKLOADS

from clickprior.cli import console

OURS = "clickprior"
BARE_ROUND_SECONDS = 1
YARDSTICKS = [peers.MLSERVER, peers.UVICORN]
"""Their first routes, in float32, stand beside every workload."""


def alone(bench: Bench, names: Sequence[str]) -> None:
    rows = []
    for workload in map(WORKLOADS.get, names):
        with bench.warm(workload) as (server, traffic):
            rows.append([workload.title, *map(rate, cost(server, traffic, bench.pace.all_seconds))])
    console.table(["Workload", "Requests a second", "The worker's CPU for each, in µs"], rows)


def on_workloads(bench: Bench, names: Sequence[str]) -> None:
    rows, seconds = [], bench.pace.round_seconds
    with ExitStack() as stack:
        redis, yardsticks = stack.enter_context(stores.restored(hand_built.dump(), bench.scratch)), {}
        for peer in YARDSTICKS:
            running = stack.enter_context(peer.serve(network("float32")))
            yardsticks[_title(peer, peer.routes[0])] = _warm_turn(bench, running, peer.routes[0])
        for name in names:
            workload = WORKLOADS[name]
            with bench.warm(workload) as (server, traffic), hand_built.serve(redis, workload.reads_bid) as theirs:
                their_turn = partial(load.per_second, theirs.ports.http, workload.bodies.traffic(), seconds)
                their_turn()
                turns = {OURS: partial(load.per_second, server.port, traffic, seconds), hand_built.NAME: their_turn}
                rates = bench.take_turns(turns | yardsticks)
                rows.append(_row(workload.title, rates))
                if workload.has_long_tail:
                    meet_every_ad(server)
                    rates = bench.take_turns(turns | yardsticks)
                    rows.append(_row("… once the worker has met every ad", rates))
    others = [name for name in rates if name != OURS]
    console.table(["Requests a second", OURS, *(cell for name in others for cell in (name, "Ratio"))], rows)


def _row(title: str, rates: dict[str, np.ndarray]) -> list[str]:
    others = [theirs for name, theirs in rates.items() if name != OURS]
    return [title, rate(rates[OURS]), *(cell for own in others for cell in (rate(own), ratio(rates[OURS], own)))]


def with_bare_peers(bench: Bench, names: Sequence[str]) -> None:
    rows, our_rates = [], []
    with bench.warm(WORKLOADS["mix"]) as (server, traffic):
        meet_every_ad(server)
        our_turn = partial(load.per_second, server.port, traffic, BARE_ROUND_SECONDS)
        for peer in map(peers.BARE.get, names):
            cells = {_title(peer, route): [] for route in peer.routes}
            for precision in PRECISIONS:
                with peer.serve(network(precision)) as running:
                    turns = {_title(peer, route): _warm_turn(bench, running, route) for route in peer.routes}
                    rates = bench.take_turns({OURS: our_turn} | turns)
                our_rates += list(ours := rates.pop(OURS))
                for name, theirs in rates.items():
                    cells[name] += [rate(theirs), ratio(ours, theirs)]
            rows += [[title, *own] for title, own in cells.items()]
    console.table(["Requests a second", *(cell for name in PRECISIONS for cell in (name, f"{OURS} over it"))], rows)
    print(f"Beside them, clickprior served {rate(np.array(our_rates))} requests a second of the production mix.")


def _title(peer: Peer, route: Route) -> str:
    return f"{peer.name}, {route.name}"


def _warm_turn(bench: Bench, running: Running, route: Route) -> Turn:
    route.write_load(file := bench.scratch / f"{running.ports.http}-{route.name}")
    turn = partial(route.per_second, running.ports, file, BARE_ROUND_SECONDS)
    turn()
    return turn
