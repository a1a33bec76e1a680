"""clickprior on each workload."""

import argparse

from benchmarks.serving import load
from benchmarks.serving.bench import BRIEF, FULL, Bench, cpu_seconds, rate
from benchmarks.serving.workloads import WORKLOADS

from clickprior.cli import console


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*WORKLOADS], default=[*WORKLOADS])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--brief", action="store_true", help="one round, and little warming up")
    parser.add_argument("--seconds", type=int, default=2, help="of a round")
    parser.add_argument("--reuse-store", action="store_true", help="take the newest dump, whatever code made it")
    chosen = parser.parse_args()
    with Bench(BRIEF if chosen.brief else FULL, chosen.reuse_store) as bench:
        rows = []
        for name in chosen.only:
            workload = WORKLOADS[name]
            traffic = workload.bodies.traffic()
            with bench.server(name, workload.model_store()) as server:
                load.saturate(server.port, traffic, bench.pace.warm_up_seconds)
                before = cpu_seconds(server.process.pid)
                found = load.saturate(server.port, traffic, bench.pace.rounds * chosen.seconds)
                spent = cpu_seconds(server.process.pid) - before
            rows.append([workload.title, rate(found.per_second), f"{1e6 * spent / found.requests:,.0f} µs"])
        console.table(["Workload", "Requests a second", "CPU for a request"], rows)
        bench.finish()


if __name__ == "__main__":
    main()
