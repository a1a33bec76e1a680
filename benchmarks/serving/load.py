"""Closed-loop load on loopback, by wrk and h2load, bounded in time."""

import json
import os
import re
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

SERVER_CORE, LOAD_CORE = 0, 1
CONNECTIONS = 32
EVENTS_PER_BATCH = 100
GRPC_HEADERS = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
SCRIPTS = Path(__file__).with_name("wrk")


@dataclass
class Stream:
    """A file with one body a line. Each load goes on from where the last one stopped."""

    path: str
    file: Path
    offset: int = 0


class Traffic(NamedTuple):
    requests: Stream
    events: Stream | None = None
    """If given, a batch goes with every `EVENTS_PER_BATCH` requests. Batches are extra work, and are not counted."""

    def without_events(self) -> Traffic:
        return Traffic(self.requests)


class Throughput(NamedTuple):
    requests: float
    seconds: float
    p50_ms: float
    p99_ms: float

    @property
    def per_second(self) -> float:
        return self.requests / self.seconds


def new_stamp() -> str:
    """What an `@` in a body begins with, for the length of one load."""
    return secrets.token_hex(4)


def saturate(port: int, traffic: Traffic, seconds: int, connections: int = CONNECTIONS) -> Throughput:
    streams = [stream for stream in traffic if stream]
    places = [part for stream in streams for part in (stream.path, stream.file, stream.offset)]
    found = _wrk("load.lua", port, seconds, connections, new_stamp(), EVENTS_PER_BATCH, *places)
    for stream, offset in zip(streams, found["offsets"], strict=False):
        stream.offset = offset
    share = EVENTS_PER_BATCH / (EVENTS_PER_BATCH + 1) if traffic.events else 1
    return Throughput(share * found["answers"], found["seconds"], found["p50"], found["p99"])


def per_second(port: int, traffic: Traffic, seconds: int) -> float:
    return saturate(port, traffic, seconds).per_second


def repeat(port: int, requests: Path, seconds: int) -> float:
    """Requests a second, going round a file of whole HTTP requests, each after a line with its length."""
    found = _wrk("repeat.lua", port, seconds, CONNECTIONS, requests)
    return found["answers"] / found["seconds"]


def repeat_grpc(port: int, method: str, message: Path, reply_bytes: int, seconds: int) -> float:
    """Requests a second, by h2load. A gRPC error has the status 200 and no message, so bytes are counted too."""
    options = ["-c1", f"-m{CONNECTIONS}", f"-D{seconds}", "-d", message, *GRPC_HEADERS]
    output = _on_load_core("h2load", *options, f"http://127.0.0.1:{port}{method}")
    answers, failed = map(int, re.search(r"(\d+) succeeded, (\d+) failed", output).groups())
    if failed or not answers or int(re.search(r"\((\d+)\) data", output)[1]) < answers * reply_bytes:
        raise RuntimeError(f"Requests failed:\n{output}")
    return answers / seconds


def _wrk(script: str, port: int, seconds: int, connections: int, *arguments: object) -> dict[str, Any]:
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "10s", "-s", script]
    output = _on_load_core("wrk", *options, f"http://127.0.0.1:{port}", "--", *arguments)
    found = json.loads(output.splitlines()[-1])
    if found["failed"] or not found["answers"]:
        raise RuntimeError(f"Requests failed:\n{output}")
    return found


def _on_load_core(*command: object) -> str:
    return subprocess.check_output(["taskset", "-c", *map(str, (LOAD_CORE, *command))], cwd=SCRIPTS, text=True)


@contextmanager
def on_core(core: int) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
