"""Work on the other cores. With one core, everything here runs in the calling thread, and gives the same results.

Only the calling thread may exchange values with other ranks.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import polars as pl


def cores() -> int:
    """This process's share of the machine. Polars' count heeds the affinity mask and a container's CPU quota."""
    return max(1, pl.thread_pool_size() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def mapped[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Generator[Result]:
    """Like `map`, on every core or on so many threads. The items are drawn only just ahead of the results."""
    if cores() == 1:
        yield from map(function, items)
        return
    threads = threads or cores()
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def started[Result](work: Callable[[], Result]) -> Callable[[], Result]:
    """Begin the work on another core. What is returned waits for its result, and is to be called once."""
    if cores() == 1:
        return work
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future.result


class Prefetcher:
    """Makes calls before their results are asked for. No two run at once, so they may share a cursor."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1)
        self._expected: dict[Hashable, Future[Any]] = {}

    def expect[Argument: Hashable](self, function: Callable[[Argument], object], argument: Argument) -> None:
        if cores() > 1 and (function, argument) not in self._expected:
            self._expected[function, argument] = self._pool.submit(function, argument)

    def call[Argument: Hashable, Result](self, function: Callable[[Argument], Result], argument: Argument) -> Result:
        """Calls that were expected before this one are given up, as are all if it was not expected."""
        if (function, argument) not in self._expected:
            self.forget()
            return function(argument)
        while (oldest := next(iter(self._expected))) != (function, argument):
            self._expected.pop(oldest).cancel()
        result: Result = self._expected.pop(oldest).result()
        return result

    def forget(self) -> None:
        """Afterwards nothing is running."""
        self._pool.shutdown(cancel_futures=True)
        self._pool, self._expected = ThreadPoolExecutor(1), {}
