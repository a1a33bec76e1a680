"""Open-loop load on loopback: each request is sent when it is due, whatever became of those before it."""

import gc
import os
import select
import socket
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from benchmarks.serving.load import EVENTS_PER_BATCH, LOAD_CORE, Stream, Traffic, new_stamp, on_core

ACCEPT_SECONDS = 0.0005
"""Allowed for the server to take up each connection, before anything is timed."""
LENGTH_HEADER = b"\r\ncontent-length:"


class Reply(NamedTuple):
    milliseconds: float
    """From when the request was due, so any wait for the sender or for a connection counts."""
    late_milliseconds: float
    """The part of that which passed before it was sent."""
    text: bytes

    @property
    def status(self) -> int:
        return int(self.text[9:12])

    @property
    def body(self) -> bytes:
        return self.text.partition(b"\r\n\r\n")[2]


class Planned(NamedTuple):
    due_seconds: float
    text: bytes
    is_batch: bool


def p50_and_p99(replies: list[Reply]) -> list[float]:
    return np.percentile([reply.milliseconds for reply in replies], [50, 99]).tolist()


def send(port: int, traffic: Traffic, seconds: float, rate: float, connections: int = 64) -> list[Reply]:
    """The replies to the scoring requests. All that is sent is made beforehand, and replies are read afterwards."""
    plan = _plan(traffic, int(seconds * rate), rate)
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(connections)]
        poller = stack.enter_context(select.epoll())
        for connection in sockets:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poller.register(connection, select.EPOLLIN)
        time.sleep(connections * ACCEPT_SECONDS)
        stack.enter_context(on_core(LOAD_CORE))
        stack.callback(gc.enable)
        gc.disable()
        sent_at, answered_at, texts = _exchange(plan, {each.fileno(): each for each in sockets}, poller)
    return [
        Reply(1000 * (answered - request.due_seconds), 1000 * (sent - request.due_seconds), text)
        for request, sent, answered, text in zip(plan, sent_at, answered_at, texts, strict=True)
        if not request.is_batch
    ]


def _plan(traffic: Traffic, count: int, rate: float) -> list[Planned]:
    plan = [Planned(number / rate, text, False) for number, text in enumerate(_posts(traffic.requests, count))]
    if traffic.events:
        batches = enumerate(_posts(traffic.events, count // EVENTS_PER_BATCH), 1)
        plan += [Planned((number * EVENTS_PER_BATCH - 0.5) / rate, text, True) for number, text in batches]
    return sorted(plan, key=lambda request: request.due_seconds)


def _posts(stream: Stream, count: int) -> Iterator[bytes]:
    """As wrk/load.lua makes them."""
    stamp = new_stamp().encode()
    head = f"POST {stream.path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n".encode()
    with stream.file.open("rb") as file:
        file.seek(stream.offset)
        for number in range(count):
            if not file.peek(1):
                file.seek(0)
            body = file.readline().rstrip(b"\n").replace(b"@", b"%b%d" % (stamp, number))
            yield b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body)
        stream.offset = file.tell()


def _exchange(
    plan: list[Planned], sockets: dict[int, socket.socket], poller: select.epoll
) -> tuple[list[float], list[float], list[bytes]]:
    """When each request was sent and answered, in seconds from the start, and its reply."""
    total, idle, waiting, following = len(plan), deque(sockets), dict[int, int](), 0
    sent_at, answered_at, texts = [0.0] * total, [0.0] * total, [b""] * total
    clock, start, give_up = time.perf_counter, time.perf_counter(), 3 * plan[-1].due_seconds + 10
    while following < total or waiting:
        while idle and following < total and plan[following].due_seconds <= (now := clock() - start):
            descriptor = idle.popleft()
            sockets[descriptor].sendall(plan[following].text)
            waiting[descriptor], sent_at[following] = following, now
            following += 1
        if (now := clock() - start) > give_up:
            raise TimeoutError(f"The server did not keep up: {following - len(waiting):,} answers of {total:,}")
        pause = plan[following].due_seconds - now if idle and following < total else 0.1
        if pause > 0 and not select.select([poller], [], [], pause)[0]:  # epoll's own timeout is in milliseconds
            continue
        for descriptor, _ in poller.poll(0):
            if not (received := os.read(descriptor, 65_536)):
                if descriptor in waiting:
                    raise ConnectionError("The server closed a connection without answering")
                poller.unregister(descriptor)
                idle.remove(descriptor)
                continue
            number = waiting[descriptor]
            texts[number] += received
            if _is_whole(texts[number]):
                answered_at[number] = clock() - start
                idle.append(descriptor)
                del waiting[descriptor]
    return sent_at, answered_at, texts


def _is_whole(reply: bytes) -> bool:
    if (head_end := reply.find(b"\r\n\r\n")) < 0:
        return False
    at = reply[:head_end].lower().index(LENGTH_HEADER) + len(LENGTH_HEADER)
    return len(reply) - head_end - 4 >= int(reply[at : reply.index(b"\r", at)])
