"""One worker's tail, its behaviour past its capacity, its intake of events, and what a Cluster costs it."""

import numpy as np
from benchmarks.serving import load, paced, stores
from benchmarks.serving.bench import Bench, Turn, cost, meet_every_ad, rate, ratio
from benchmarks.serving.workloads import WORKLOADS
from tests.support.processes import Server

from clickprior.cli import console

OVERLOAD, OVERLOAD_CONNECTIONS = 5, 900
PACED_HEADERS = ["Offered a second", "Answers", "Median", "p99", "The sender's own lateness, p99"]


def latency(bench: Bench) -> None:
    rows, singly = [], []
    for workload in (WORKLOADS["mix"], WORKLOADS["catalogue"]):
        with bench.warm(workload) as (server, traffic):
            if workload.has_long_tail:
                meet_every_ad(server)
            offered = load.per_second(server.port, traffic, bench.pace.round_seconds) / 2
            for case, sent in (("with events", traffic), ("without", traffic.without_events())):
                seconds = bench.pace.all_seconds if sent.events else bench.pace.round_seconds
                replies = paced.send(server.port, sent, seconds, offered)
                rows.append([f"{workload.title}, {case}", *_cells(offered, replies)])
            alone = load.saturate(server.port, traffic.without_events(), bench.pace.round_seconds, connections=1)
            singly.append([workload.title, f"{alone.p50_ms:.1f} ms", f"{alone.p99_ms:.1f} ms"])
    console.table(["At half the maximum", *PACED_HEADERS], rows)
    console.table(["One request at a time", "Median", "p99"], singly)


def overload(bench: Bench) -> None:
    with bench.warm(WORKLOADS["mix"], may_shed=True) as (server, traffic):
        meet_every_ad(server)
        offered = OVERLOAD * load.per_second(server.port, traffic, bench.pace.round_seconds)
        replies = paced.send(server.port, traffic, 1 + bench.pace.all_seconds, offered, OVERLOAD_CONNECTIONS)
    onset, lasting = replies[: int(offered)], replies[int(offered) :]
    chosen = {
        "Admitted in the first second": [reply for reply in onset if reply.status == 200],
        "Admitted later": [reply for reply in lasting if reply.status == 200],
        "Refused with a 503": [reply for reply in replies if reply.status == 503],
    }
    rows = [[name, *_cells(offered, own)] for name, own in chosen.items() if own]
    console.table(["At five times the maximum", *PACED_HEADERS], rows)


def events(bench: Bench) -> None:
    rows = []
    for workload in (WORKLOADS["mix"], WORKLOADS["catalogue"]):
        with bench.warm(workload) as (server, traffic):
            batches = cost(server, load.Traffic(traffic.events), bench.pace.all_seconds)
        each_event = batches.cpu_microseconds / load.EVENTS_PER_BATCH
        rows.append([workload.title, rate(batches.per_second * load.EVENTS_PER_BATCH), f"{each_event:.1f} µs"])
    console.table(["`/events` alone, in batches of 100", "Events a second", "The worker's CPU for each"], rows)


def cluster(bench: Bench) -> None:
    def turn(server: Server, traffic: load.Traffic) -> Turn:
        return lambda: cost(server, traffic, bench.pace.round_seconds).cpu_microseconds

    rows, dumps = [], stores.backfilled(bench.reuse_store, on_cluster=True)
    with stores.restored_cluster(dumps, bench.scratch) as nodes:
        for workload in (WORKLOADS["mix"], WORKLOADS["catalogue"]):
            with bench.warm(workload) as single, bench.warm(workload, "--redis-url", nodes[0].url) as sharded:
                one, three = bench.take_turns({"One Redis": turn(*single), "The Cluster": turn(*sharded)}).values()
            rows.append([workload.title, f"{rate(one)} µs", f"{rate(three)} µs", ratio(three, one)])
    console.table(["A worker's CPU for each request", "One Redis", "A Cluster of three", "Ratio"], rows)


def _cells(offered: float, replies: list[paced.Reply]) -> list[str]:
    lateness = np.percentile([reply.late_milliseconds for reply in replies], 99)
    times = (f"{milliseconds:.1f} ms" for milliseconds in (*paced.p50_and_p99(replies), lateness))
    return [rate(offered), f"{len(replies):,}", *times]
