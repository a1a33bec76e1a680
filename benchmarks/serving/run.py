"""clickprior on each workload, beside its peers and at its limits. Each section prints a table in Markdown."""

import argparse

from benchmarks.serving import comparisons, limits, peers, variants
from benchmarks.serving.bench import BRIEF, Bench, Pace, parser
from benchmarks.serving.workloads import WORKLOADS

SECTIONS = {
    "latency": limits.latency,
    "overload": limits.overload,
    "events": limits.events,
    "cluster": limits.cluster,
    "variants": variants.variants,
    "backbones": variants.backbones,
}
GROUPS = {"workloads": [*WORKLOADS], "bare": [*peers.BARE]}


def arguments() -> argparse.Namespace:
    found = parser(__doc__, [*GROUPS, *SECTIONS], also=[*WORKLOADS, *peers.BARE])
    found.add_argument("--no-peers", action="store_true", help="clickprior alone, with its CPU for each request")
    found.add_argument("--seconds", type=int, help="of a round, which can be made long enough to profile")
    return found.parse_args()


def main() -> None:
    chosen = arguments()
    names = [name for given in chosen.only for name in GROUPS.get(given, [given])]
    workloads, bare = ([name for name in names if name in group] for group in (WORKLOADS, peers.BARE))
    pace = BRIEF if chosen.brief else Pace()
    with Bench(pace._replace(round_seconds=chosen.seconds or pace.round_seconds), chosen.reuse_store) as bench:
        if workloads:
            (comparisons.alone if chosen.no_peers else comparisons.on_workloads)(bench, workloads)
        if bare and not chosen.no_peers:
            comparisons.with_bare_peers(bench, bare)
        for name in names:
            if name in SECTIONS:
                SECTIONS[name](bench)
        bench.finish()


if __name__ == "__main__":
    main()
