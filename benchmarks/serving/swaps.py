"""Two workers under load while versions are swapped, and one worker at five times its capacity."""

import json
import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from benchmarks.serving import load
from benchmarks.serving.run import proc
from benchmarks.serving.workload import Workload
from tests.support.processes import Server, wait_until

from clickprior.cli import console
from clickprior.models.manifest import Manifest
from clickprior.models.model_store import ModelStore, Pointer

RATE = 400


def copy_version(source: Path, target: Path, megabytes: int = 0) -> None:
    """With `megabytes`, the users' table is grown to that size."""
    (version,) = ModelStore(str(source)).versions()
    shutil.copytree(source / version, target)
    if megabytes:
        table = np.load(path := target / "table.viewer.ids.offsets.weight.npy")
        np.save(path, np.resize(table, (megabytes * 2**20 // table[0].nbytes, table.shape[1])))
        Manifest.parse((target / "manifest.json").read_bytes()).write(target)


def resources(server: Server) -> str:
    workers = server.workers()
    megabytes, threads = (sum(proc(pid, "status", field) for pid in workers) for field in ("RssAnon", "Threads"))
    descriptors = sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in workers)
    return f"{megabytes // 1024} MB, {threads} threads, {descriptors} descriptors"


def main() -> None:
    with TemporaryDirectory(dir=Path.cwd() / ".benchmarks") as scratch, ThreadPoolExecutor(1) as pool:
        work, models, table = Workload(Path(scratch)), ModelStore(f"{scratch}/models"), []
        for name, int8, megabytes in [("a", None, 0), ("b", False, 0), *((f"large{n}", None, 500) for n in range(4))]:
            copy_version(work.model_store(int8=int8), Path(models.url, name), megabytes)
        fixed = work.requests(100).read_bytes().split(b"\n")[:500]
        bodies = load.write_bodies(work.scratch / "fixed", (body[:-1] + b',"timestamp":1767225600}' for body in fixed))
        models.point(Pointer(live="a"))
        os.sync()  # or writing these copies back would disturb the first phase
        with work.redis() as redis:
            with work.server(redis, Path(models.url), "--workers", "2", core=None) as server:
                own: dict[str, set[float]] = {}

                def swap(versions: list[str]) -> list[float]:
                    """How long it took, each time, until both workers had said that they serve the new version."""
                    seconds = []
                    for version in versions:
                        said, started = server.log.read_text().count("Serving version"), time.perf_counter()
                        models.point(Pointer(live=version))
                        wait_until(lambda: server.log.read_text().count("Serving version") >= said + 2)  # noqa: B023
                        seconds.append(time.perf_counter() - started)
                    return seconds

                def phase(name: str, versions: list[str], check: Callable[[dict], bool]) -> None:
                    swapping, replies = pool.submit(swap, versions), []
                    while not swapping.done() or len(replies) < (10 if versions else 60) * RATE:
                        replies += load.paced(server.port, "/score", bodies, 2, RATE)
                    follow = f"{max(swapping.result()):.1f} s" if versions else ""
                    answers = [json.loads(reply.partition(b"\r\n\r\n")[2]) for _, reply in replies]
                    good = [answer for answer in answers if "scores" in answer]
                    wrong = sum(not answer["degraded"] and not check(answer) for answer in good)
                    counts = [len(answers), len(answers) - len(good), wrong, sum(a["degraded"] for a in good)]
                    p99 = f"{load.percentiles(replies)[1]:.1f} ms"
                    table.append([name, *(f"{n:,}" for n in counts), p99, follow, resources(server)])

                for version in "ba":
                    swap([version])
                    replies = [reply for _, reply in load.paced(server.port, "/score", bodies, 3, RATE)]
                    own[version] = np.unique(
                        [json.loads(r.partition(b"\r\n\r\n")[2])["scores"][:8] for r in replies], axis=0
                    )

                def belongs(answer: dict) -> bool:
                    """Its scores are nearer to some that its version gave than to any that the other did."""
                    gaps = {
                        version: np.abs(known - answer["scores"][:8]).sum(axis=1).min()
                        for version, known in own.items()
                    }
                    return min(gaps, key=gaps.get) == answer["model_version"].replace("large", "a")[0]

                phase("Steady", [], belongs)
                phase("The first 100 swaps", ["b", "a"] * 50, belongs)
                phase("The next 100 swaps", ["b", "a"] * 50, belongs)
                phase("4 swaps of 500 MB", [f"large{n}" for n in range(4)], belongs)
                maps = [Path(f"/proc/{pid}/maps").read_text() for pid in server.workers()]
                shared = {
                    line.split()[4]
                    for text in maps
                    for line in text.splitlines()
                    if "large3" in line and "viewer.ids.offsets" in line
                }
            headers = ["Phase", "Requests", "Failed", "Wrong version", "Degraded", "p99", "Slowest swap"]
            console.table([*headers, "Both workers afterwards"], table)
            print(f"The two workers map {len(shared)} file for the users' table.")
            with work.server(redis, work.model_store()) as server:
                capacity = load.saturate(server.port, "/score", bodies, 3, 32).per_second
                replies = load.paced(server.port, "/score", bodies, 5, 5 * capacity, connections=900)
            for status in (b"200", b"503"):
                if chosen := [pair for pair in replies if pair[1][9:12] == status]:
                    median, p99 = load.percentiles(chosen)
                    print(f"At {5 * capacity:,.0f} a second, {status.decode()}: {len(chosen):,}", end=", ")
                    print(f"median {median:.0f} ms, p99 {p99:.0f} ms")


if __name__ == "__main__":
    main()
