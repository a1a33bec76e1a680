"""What a worker has done since it last reported. Plain numbers, because this is on every request's path."""

from collections import defaultdict, deque
from typing import Any

KEPT = 50_000
"""Of each kind of measurement, in case nothing collects them."""


class Meter:
    def __init__(self) -> None:
        self.counts: defaultdict[tuple[Any, ...], int] = defaultdict(int)  # by a metric's name and its labels
        self.seconds: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=KEPT))  # by stage
        self.scores: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=KEPT))  # by version
