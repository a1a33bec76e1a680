"""Two workers under a steady load while versions are swapped."""

import json
import os
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from benchmarks.serving import load, paced, world
from benchmarks.serving.bench import BRIEF, Bench, Pace, parser, process_status
from benchmarks.serving.workloads import WORKLOADS
from tests.support.processes import Server, wait_until

from clickprior.cli import console
from clickprior.models.manifest import Manifest
from clickprior.models.model_store import ModelStore, Pointer

WORKERS, BODIES = 2, 400
SLICE_SECONDS, STEADY_SECONDS = 2, 16
SMALL_SWAPS, LARGE_SWAPS, LARGE_MEGABYTES = 20, 8, 500
USERS_TABLE = "table.viewer.ids.offsets.weight.npy"
HEADERS = ["Phase", "Requests", "Failed", "Wrong version", "Degraded", "p99", "Over the steady one", "Slowest swap"]


def copy_version(source: Path, target: Path, megabytes: int = 0) -> None:
    """With `megabytes`, the users' table is grown to that size."""
    (version,) = ModelStore(str(source)).versions()
    shutil.copytree(source / version, target)
    if megabytes:
        table = np.load(path := target / USERS_TABLE)
        np.save(path, np.resize(table, (megabytes * 2**20 // table[0].nbytes, table.shape[1])))
        Manifest.parse((target / "manifest.json").read_bytes()).write(target)


def swap(models: Path, log: Path, versions: list[str]) -> list[float]:
    """How long it took, each time, until all the workers had said that they serve the new version."""
    seconds = []
    for version in versions:
        wanted, started = log.read_text().count("Serving version") + WORKERS, time.perf_counter()
        ModelStore(str(models)).point(Pointer(live=version))
        wait_until(lambda wanted=wanted: log.read_text().count("Serving version") >= wanted)
        seconds.append(time.perf_counter() - started)
    return seconds


def fixed_requests(file: Path) -> load.Traffic:
    """A few, at one time and without events, so that a version always gives each the same scores."""
    with WORKLOADS["catalogue"].bodies.traffic().requests.file.open("rb") as source:
        bodies = [json.loads(next(source)) | {"timestamp": world.TRAINED.end_time} for _ in range(BODIES)]
    file.write_text("".join(json.dumps(body, separators=(",", ":")) + "\n" for body in bodies))
    return load.Traffic(load.Stream("/score", file))


def resources(server: Server) -> str:
    workers = server.workers()
    kilobytes, threads = (sum(process_status(pid, field) for pid in workers) for field in ("RssAnon", "Threads"))
    descriptors = sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in workers)
    return f"{kilobytes // 1024} MB, {threads} threads, {descriptors} descriptors"


def mapped_users_tables(server: Server, version: str) -> int:
    lines = (line for pid in server.workers() for line in Path(f"/proc/{pid}/maps").read_text().splitlines())
    return len({line.split()[4] for line in lines if version in line and USERS_TABLE in line})


class Swapping:
    """Versions whose names begin with one letter give the same scores."""

    def __init__(self, bench: Bench, server: Server, models: Path, rate: int) -> None:
        self._bench, self._server, self._models, self._rate = bench, server, models, rate
        self._traffic = fixed_requests(bench.scratch / "fixed.jsonl")
        # In a thread, it would hold the sender up.
        self._swapper = bench.enter_context(ProcessPoolExecutor(1, get_context("fork")))
        self._known_scores, self._steady_p99, self.rows = {}, None, []
        # A worker that is still starting would pass for one that has swapped.
        wait_until(lambda: server.log.read_text().count("startup complete") == WORKERS)
        for version in "ba":
            self._swapper.submit(swap, models, server.log, [version]).result()
            replies = self._send(1 + BODIES / rate)
            self._known_scores[version] = np.array([json.loads(reply.body)["scores"] for reply in replies])

    def phase(self, name: str, versions: list[str], least_seconds: int = 0) -> None:
        """The first phase is the steady one. The others end with the slice in which their last swap does."""
        swapping, replies = self._swapper.submit(swap, self._models, self._server.log, versions), []
        while not swapping.done() or len(replies) < max(least_seconds * self._rate, 1):
            replies += self._send()
        answers = [json.loads(reply.body) for reply in replies if reply.status == 200]
        degraded = sum(answer["degraded"] for answer in answers)
        wrong = sum(not answer["degraded"] and not self._is_its_own(answer) for answer in answers)
        if wrong:
            self._bench.fail(f"{name}: {wrong:,} answers had another version's scores")
        _, p99 = paced.p50_and_p99(replies)
        self._steady_p99 = self._steady_p99 or p99
        counts = (f"{count:,}" for count in (len(replies), len(replies) - len(answers), wrong, degraded))
        seconds = swapping.result()
        swaps = [f"{p99 / self._steady_p99:.2f}×", f"{max(seconds):.1f} s"] if seconds else ["", ""]
        self.rows.append([name, *counts, f"{p99:.1f} ms", *swaps, resources(self._server)])

    def _send(self, seconds: float = SLICE_SECONDS) -> list[paced.Reply]:
        return paced.send(self._server.port, self._traffic, seconds, self._rate)

    def _is_its_own(self, answer: dict) -> bool:
        """Its scores are nearer to some that its version gave than to any that the other did."""
        gaps = {
            name: np.abs(known[:, :8] - answer["scores"][:8]).sum(axis=1).min()
            for name, known in self._known_scores.items()
        }
        return min(gaps, key=gaps.get) == answer["model_version"][0]


def main() -> None:
    options = parser(__doc__, ["small", "large"])
    options.add_argument("--rate", type=int, default=400, help="requests a second, well within the machine's means")
    chosen = options.parse_args()
    small = ["b", "a"] * (1 if chosen.brief else SMALL_SWAPS // 2)
    large = [f"a-large{number}" for number in range(2 if chosen.brief else LARGE_SWAPS) if "large" in chosen.only]
    with Bench(BRIEF if chosen.brief else Pace(), chosen.reuse_store) as bench:
        models = bench.scratch / "models"
        copy_version(world.model_store(), models / "a")
        copy_version(world.model_store(int8=False), models / "b")
        for version in large:
            copy_version(world.model_store(), models / version, LARGE_MEGABYTES)
        ModelStore(str(models)).point(Pointer(live="a"))
        os.sync()  # or writing these copies back would disturb the first phase
        with bench.server("Swapping", models, "--workers", WORKERS, core=None) as server:
            swapping = Swapping(bench, server, models, chosen.rate)
            swapping.phase("Steady", [], SLICE_SECONDS if chosen.brief else STEADY_SECONDS)
            if "small" in chosen.only:
                swapping.phase(f"The first {len(small)} swaps", small)
                swapping.phase(f"The next {len(small)} swaps", small)
            if large:
                swapping.phase(f"{len(large)} swaps of {LARGE_MEGABYTES} MB", large)
                print(f"The workers map {mapped_users_tables(server, large[-1])} file for the users' table.")
        console.table([*HEADERS, "Both workers afterwards"], swapping.rows)
        bench.finish()


if __name__ == "__main__":
    main()
