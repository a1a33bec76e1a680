"""Which requests a worker takes on when there are more than it can serve."""

WINDOW_SECONDS = 0.1
LULL_SECONDS = 1.0
"""An overload is over after so long without a request. A shorter silence may be the worker's own work."""
OVERLOAD_SHARE = 0.25
OVERLOAD_DIVISOR = 16


class Admission:
    """A long queue absorbs a burst, but under lasting overload it only adds to everyone's wait.

    So the queue is short for as long as more than `OVERLOAD_SHARE` of the requests are being refused.
    """

    def __init__(self, limit: int) -> None:
        self.in_flight = 0
        self._usual_limit = self._limit = limit
        self._window_ends, self._arrived, self._refused = 0.0, 0, 0

    def admits(self, now: float) -> bool:
        if now >= self._window_ends:
            overloaded = self._refused > OVERLOAD_SHARE * self._arrived and now < self._window_ends + LULL_SECONDS
            self._limit = -(-self._usual_limit // OVERLOAD_DIVISOR) if overloaded else self._usual_limit
            self._window_ends, self._arrived, self._refused = now + WINDOW_SECONDS, 0, 0
        refused = self.in_flight >= self._limit
        self._arrived += 1
        self._refused += refused
        return not refused
