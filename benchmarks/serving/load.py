"""Load on loopback, bounded in time: wrk for throughput, and a paced sender for latency at a fixed rate."""

import json
import os
import select
import socket
import subprocess
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

SERVER_CORE, LOAD_CORE = 0, 1
EVENTS_PER_BATCH = 100


class Throughput(NamedTuple):
    per_second: float
    p50_ms: float
    p99_ms: float


def write_bodies(path: Path, bodies: Iterable[bytes]) -> Path:
    path.write_bytes(b"\n".join(bodies))
    return path


def saturate(
    port: int,
    path: str,
    bodies: Path,
    seconds: int,
    connections: int,
    events: Path | None = None,
    every: int = EVENTS_PER_BATCH,
) -> Throughput:
    """Closed loop. Batches of events are extra work, and count as requests only when they are all there is."""
    script = [Path(__file__).with_name("load.lua"), f"http://127.0.0.1:{port}", "--", path, bodies]
    command = [
        "taskset",
        "-c",
        LOAD_CORE,
        "wrk",
        "-t1",
        f"-c{connections}",
        f"-d{seconds}s",
        "--timeout",
        "10s",
        "-s",
        *script,
    ]
    output = subprocess.check_output([*map(str, command), *([str(events), str(every)] if events else [])], text=True)
    found = json.loads(output.splitlines()[-1])
    assert not found["failed"], output
    share = every / (every + 1) if events and every else 1
    return Throughput(share * found["requests"] / found["seconds"], found["p50"], found["p99"])


@contextmanager
def on_core(core: int) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def paced(
    port: int, path: str, bodies: Path, seconds: float, rate: float, events: Path | None = None, connections: int = 64
) -> list[tuple[float, bytes]]:
    """Open loop: the milliseconds from when each request was due until its reply, with the reply.

    A request that finds every connection busy waits for one, and that counts towards its time.
    """

    def post(path: str, body: bytes) -> bytes:
        head = (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        )
        return head.encode() + b"\r\n\r\n" + body

    requests = [post(path, body) for body in bodies.read_bytes().split(b"\n")]
    batches, run = events.read_bytes().split(b"\n") if events else [], time.time_ns()
    idle = deque(socket.create_connection(("127.0.0.1", port)) for _ in range(connections))
    busy, replies, total, sent, batches_sent = {}, [], int(seconds * rate), 0, 0
    with on_core(LOAD_CORE):
        start = time.perf_counter()
        while sent < total or busy:
            assert time.perf_counter() < start + 3 * seconds + 10, "the server cannot keep up"
            while idle and sent < total and (due := start + sent / rate) <= time.perf_counter():
                connection = idle.pop()
                if batches and batches_sent < sent // EVENTS_PER_BATCH:
                    batches_sent += 1
                    body = batches[batches_sent % len(batches)].replace(b"@", b"%d-%d" % (run, batches_sent))
                    connection.sendall(post("/events", body))
                    busy[connection] = None, b""
                else:
                    connection.sendall(requests[sent % len(requests)])
                    busy[connection], sent = (due, b""), sent + 1
            wait = max(0, start + sent / rate - time.perf_counter()) if idle and sent < total else 0.1
            for connection in select.select(busy, [], [], wait)[0]:
                due, reply = busy.pop(connection)
                reply += connection.recv(1 << 20)
                head, _, body = reply.partition(b"\r\n\r\n")
                if not body or len(body) < int(head.lower().split(b"content-length:")[1].split()[0]):
                    busy[connection] = due, reply
                    continue
                idle.append(connection)
                if due is not None:
                    replies.append((1000 * (time.perf_counter() - due), reply))
    for connection in idle:
        connection.close()
    return replies


def percentiles(replies: list[tuple[float, bytes]]) -> list[float]:
    """The median and the p99."""
    return np.percentile([milliseconds for milliseconds, _ in replies], [50, 99]).tolist()
