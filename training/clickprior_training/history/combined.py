"""The original log and the service's event log as one log."""

from itertools import chain
from typing import NamedTuple

from clickprior_training.config import Config
from clickprior_training.history.logged_events import LoggedEvents
from clickprior_training.history.repeats import without
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.progress import Progress
from clickprior_training.replay.replay import CHUNK_ROWS


class CombinedLog(NamedTuple):
    log: SortedLog
    logged_since: float  # the time of the first row that the service logged


def combine(
    config: Config, events: LoggedEvents, closed_until: float, window_seconds: float, progress: Progress
) -> CombinedLog:
    """Logged impressions after `closed_until` are left out, since they may yet be clicked."""
    logged = SortedLog(events.rows(config.fields, lambda event: event["timestamp"] <= closed_until, window_seconds))
    rows = chain(without(LogReader(config), logged), logged.chunks(0, logged.size, CHUNK_ROWS))
    return CombinedLog(SortedLog(rows, progress), logged.first_time)
