"""Two workers score and count beside folding, retraining and swaps, while Redis and a worker are killed in turn.

It fails unless the counts end exact. The other worker is never killed, so that a leak has time to show.
"""

import argparse
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from benchmarks.serving.bench import process_status
from benchmarks.serving.stores import OPTIONS
from tests.support.logs import Log, small_world, totals
from tests.support.processes import CLICKPRIOR, Process, Redis, Server, run

from clickprior.cli import console
from clickprior.client import Client
from clickprior.errors import Unavailable
from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings

KILL_SECONDS, SAMPLE_SECONDS = 75, 300
ADS, USERS, CLICK_RATE = 200, 2000, 0.1
HEADERS = ["Minute", "Memory, MB", "Descriptors", "Metric lines", "Redis, MB", "Copies, MB", "Tail, MB", "History, MB"]


class Traffic:
    def __init__(self, url: str) -> None:
        self.client, self.tally, self.ending = Client(url, retry_seconds=120), Counter[str](), threading.Event()
        self.versions, self._random = set[str](), np.random.default_rng(0)

    def run(self) -> None:
        """Each answer becomes five impressions, and every fifth batch is sent twice."""
        for batch in count():
            events = [event for page in range(10) for event in self._page(f"{batch}-{page}")]
            for _ in range(1 + (batch % 5 == 0)):
                self.client.send(events)
            self.tally.update(event["type"] for event in events)
            if self.ending.wait(0.25):
                return

    def _page(self, name: str) -> list[dict[str, object]]:
        user, ads = f"u{self._random.integers(USERS)}", [f"a{n}" for n in self._random.permutation(ADS)[:50]]
        try:
            answer = self.client.score({"id": user}, ads)
        except Unavailable:
            self.tally["failed"] += 1
            return []
        self.tally["degraded" if answer.degraded else "whole"] += 1
        self.versions.add(answer.model_version)
        shown = [answer.impression(slot, f"{name}-{slot}") for slot in range(5)]
        return shown + [{"type": "click", "id": each["id"]} for each in shown if self._random.random() < CLICK_RATE]


def megabytes(folder: Path) -> str:
    return f"{sum(os.lstat(path).st_size for path in folder.rglob('*') if path.exists()) / 1e6:.1f}"


def sample(minute: float, worker: int, server: Server, redis: Redis, data: Path) -> list[str]:
    return [
        f"{minute:.0f}",
        f"{process_status(worker, 'RssAnon') / 1e3:.0f}",
        str(len(os.listdir(f"/proc/{worker}/fd"))),
        str(len(server.http.get("/metrics").text.splitlines())),
        f"{redis.client.info('memory')['used_memory'] / 1e6:.1f}",
        *(megabytes(data / part) for part in ("models", "log", "history")),
    ]


def soak(home: Path, minutes: float, stack: ExitStack) -> None:
    log, redis = Log(home, small_world()), stack.enter_context(Redis(home, *OPTIONS))
    (own := home / "own").mkdir()
    config = log.part(own, log.rows, "[training]\nmax_epochs = 1\n")
    variables = {"CLICKPRIOR_REDIS_URL": redis.url, "CLICKPRIOR_DEDUPE_HOURS": "0.1"}
    settings = Settings(model_store=str(home / "model_store"), data_dir=home / "data", redis_url=redis.url)

    def command(*words: object) -> None:
        run(*words, cwd=home, **variables)

    def restart_redis() -> None:
        redis.kill()
        time.sleep(2)
        redis.start()

    def change_shadow() -> None:
        command("models", "shadow", ModelStore(settings.model_store).versions()[-2:][0])
        command("models", "prune", "--keep", 3)

    command("prepare", config)
    before = totals(settings)
    server = stack.enter_context(Server(home, "--workers", 2, **variables))
    elder, traffic, rows = min(server.workers()), Traffic(server.url), []
    turns: list[Callable[[], None]] = [
        restart_redis,
        lambda: os.kill(max({*server.workers()} - {elder}), signal.SIGKILL),
    ]
    with ExitStack() as running:
        for words in ("backfill --every 20s", "retrain --every 150s --window 5s --force"):
            running.enter_context(Process([*CLICKPRIOR, *words.split()], home / "upkeep.log", home, None, variables))
        sending, started = running.enter_context(ThreadPoolExecutor(1)).submit(traffic.run), time.monotonic()
        running.callback(traffic.ending.set)
        for turn in range(1, round(60 * minutes / KILL_SECONDS) + 1):
            time.sleep(max(started + turn * KILL_SECONDS - time.monotonic(), 0))
            if turn * KILL_SECONDS % SAMPLE_SECONDS == 0:
                rows.append(sample(turn * KILL_SECONDS / 60, elder, server, redis, settings.data_dir))
                print(*rows[-1], dict(traffic.tally), flush=True)
            change_shadow()
            turns[turn % 2]()
    sending.result()
    command("backfill")
    console.table(HEADERS, rows)
    counted, sent = np.subtract(totals(settings), before), [traffic.tally["impression"], traffic.tally["click"]]
    print(f"{len(traffic.versions)} versions answered: {dict(traffic.tally)}. Sent {sent}, and counted {counted}.")
    if not np.array_equal(counted.round(3), sent):
        raise SystemExit("The counts are not exact.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    with ExitStack() as stack:
        soak(Path(stack.enter_context(TemporaryDirectory())), parser.parse_args().minutes, stack)


if __name__ == "__main__":
    main()
