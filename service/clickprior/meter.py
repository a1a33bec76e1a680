"""What a worker has done since it last reported. Plain numbers, because this is on every request's path."""

from collections import defaultdict, deque
from typing import Any

KEPT = 50_000
"""Of each kind of measurement, in case nothing collects them."""
MOST_NAMES, NAME_CHARACTERS = 100, 80
OTHER_NAMES = "(others)"


class Meter:
    def __init__(self) -> None:
        self.counts: defaultdict[tuple[Any, ...], int] = defaultdict(int)  # by a metric's name and its labels
        self.seconds: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=KEPT))  # by stage
        self.scores: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=KEPT))  # by version
        self.ignored_names: set[str] = set()

    def note_ignored(self, name: str) -> None:
        """Callers choose these names, so only so many have a count of their own."""
        name = name[:NAME_CHARACTERS]
        if len(self.ignored_names) < MOST_NAMES:
            self.ignored_names.add(name)
        self.counts["ignored_attributes", name if name in self.ignored_names else OTHER_NAMES] += 1
