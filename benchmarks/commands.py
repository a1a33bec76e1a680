"""Whole commands, timed from outside with their peak memory: python -m benchmarks.commands PART... [NAME=CONFIG]...

The parts are small, cores, retrain, ranks, demo, vocabulary, or millions of rows. NAME=CONFIG times `train`.
"""

import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from benchmarks.sets import WORK
from tests.support.logs import Log
from tests.support.processes import CLICKPRIOR, Redis, Server, free_port

from clickprior.models.model_store import ModelStore
from clickprior.scorer import Scorer
from clickprior_training.demo.simulator import Simulator, World

WORLD = World(rows=1_000_000, users=100_000, ads=10_000, seed=4)


def simulated(rows: int) -> Path:
    config = (WORK / "logs" / str(rows) / "clickprior.toml").resolve()
    return config if config.exists() else Simulator(replace(WORLD, rows=rows)).write(config.parent)


def timed(name: str, home: Path, *arguments: object, prefix: list[str] = CLICKPRIOR, rows: int = 0) -> float:
    started = time.perf_counter()
    with (home / "output").open("w+") as output:
        process = subprocess.Popen([*prefix, *map(str, arguments)], cwd=home, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    seconds, text = time.perf_counter() - started, (home / "output").read_text()
    assert os.waitstatus_to_exitcode(status) in (0, 3), text
    notes = [f"{rows / seconds:,.0f} rows a second"] * bool(rows)
    notes += [f"{usage.ru_utime + usage.ru_stime:.1f} CPU seconds"]
    notes += [f"test AUC {line.split('|')[3].strip()}" for line in text.splitlines() if line.startswith("| all")]
    notes += [line for line in text.splitlines() if "log loss is" in line]
    print(f"| {name} | {seconds:.2f} s | {usage.ru_maxrss / 1024:,.0f} MB | {'; '.join(notes)} |", flush=True)
    return seconds


def on_cores(count: int) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:count])), *CLICKPRIOR]


def cores(home: Path) -> None:
    """`train` on one core and on two, and `predict` on two. A small run first fills the kernels' cache."""
    config = simulated(WORLD.rows)
    log = Log(config.parent)
    timed("`train`, 20,000 rows", home, "train", log.part(home, log.rows.head(20_000)), "--model-store", "warming")
    one = timed("`train`, 1 million rows, one core", home, "train", config, prefix=on_cores(1))
    two = timed("`train`, 1 million rows, two cores", home, "train", config, prefix=on_cores(2))
    print(f"| `train`, two cores over one | | | {one / two:.2f}× |")
    for run in ("first", "second", "third"):
        arguments = "predict", config, "--out", "scores.parquet"
        timed(f"`predict`, two cores, {run} run", home, *arguments, prefix=on_cores(2), rows=WORLD.rows)


def small(home: Path) -> None:
    config = simulated(WORLD.rows)
    timed("`--help`", home, "--help")
    timed("`train`, 1 million rows", home, "train", config)
    timed("`predict`", home, "predict", config, "--out", "scores.parquet", rows=WORLD.rows)
    timed("`backfill`, embedded store", home, "backfill", config, rows=WORLD.rows)
    with Redis(home) as redis:
        places = "--redis-url", redis.url, "--data-dir", "other"  # a history of its own, so that it imports too
        timed("`backfill`, Redis", home, "backfill", config, *places, rows=WORLD.rows)
        started = time.perf_counter()
        with Server(home, *places):
            print(f"| `serve`, until ready | {time.perf_counter() - started:.2f} s | | |")


def retrain(home: Path) -> None:
    log = Log(simulated(WORLD.rows).parent)
    timed("`train`, 909,000 rows", home, "train", log.part(home, log.rows.head(909_000)))
    events = log.events(log.rows.slice(909_000))
    with Scorer(home / "model_store", home / "data") as scorer:
        for start in range(0, len(events), 10_000):
            scorer.send(events[start : start + 10_000])
    first = (models := ModelStore(str(home / "model_store"))).pointer()
    for options in ([], ["--fresh"]):
        models.point(first)
        timed(f"`{' '.join(['retrain', *options])}`, after 10% more", home, "retrain", "--force", *options)


def ranks(home: Path) -> None:
    for millions in (1, 10):
        config, address = simulated(millions * 10**6), f"--master-addr 127.0.0.1 --master-port {free_port()}"
        two = ["env", "GLOO_SOCKET_IFNAME=lo", sys.executable, "-m", "torch.distributed.run", *address.split()]
        two += "--nproc-per-node 2 -m clickprior".split()
        for name, prefix in {"one rank on one core": on_cores(1), "two ranks": two}.items():
            timed(f"`train`, {millions} million rows, {name}", home, "train", config, prefix=prefix)


def demo(home: Path) -> None:
    started = time.perf_counter()
    with Server(home, command="demo", XDG_CACHE_HOME=str(home / "nothing-compiled")) as server:
        server.score({}, ["a1"])
        print(f"| `demo`, on its first run, until it scores | {time.perf_counter() - started:.1f} s | | |")


def vocabulary(home: Path) -> None:
    """Ten million users with a row each, in a model of over 2 GB."""
    number = np.arange(10_200_000)
    rows = {
        "user": number,
        "ad": number % 1000,
        "y": (np.random.default_rng(0).random(len(number)) < number % 1000 / 5000) * 1,
    }
    pl.DataFrame(rows).write_parquet(home / "log.parquet")
    (home / "large.toml").write_text(
        '[log]\npath = "log.parquet"\nlabel = "y"\n[user]\nid = "user"\n[ad]\nid = "ad"\n'
        '[split]\nvalidation = 0.01\ntest = 0\n[model]\nname = "fm"\nembedding_size = 32\nmin_count = 1\n'
    )
    timed("`train`, 10 million ids", home, "train", "large.toml")
    size, started = sum(path.stat().st_size for path in home.glob("model_store/*/*")), time.perf_counter()
    with Server(home) as server:
        assert server.post("/explain", {"user": {"id": 5}, "ads": [7]})["user"]["prior_share"] < 1
        print(f"| `serve` with {size / 1e9:.1f} GB, until ready | {time.perf_counter() - started:.1f} s | | |")


def main() -> None:
    for part in sys.argv[1:] or sys.exit(__doc__):
        with TemporaryDirectory() as home:
            name, _, config = part.partition("=")
            if config:
                timed(f"`train`, {name}", Path(home), "train", Path(config).resolve())
            elif part.isdigit():
                timed(f"`train`, {part} million rows", Path(home), "train", simulated(int(part) * 10**6))
            else:
                {run.__name__: run for run in (small, cores, retrain, ranks, demo, vocabulary)}[part](Path(home))


if __name__ == "__main__":
    main()
