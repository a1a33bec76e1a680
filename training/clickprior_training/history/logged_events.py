"""The service's event log as rows: each impression once, joined to its first click."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from clickprior.arrays import Array
from clickprior.attributes.fields import Fields
from clickprior.attributes.values import token
from clickprior.events.event_log import EventLog
from clickprior.schemas import Event
from clickprior_training.logs.rows import Rows, as_positions

BATCH_EVENTS = 16_384


class LoggedEvents:
    """The log as it stood when this was made."""

    def __init__(self, url: str) -> None:
        self._log = EventLog(url, "events")
        self._files = self._log.files()
        self.stores: set[str] = set()
        self._click_times: dict[int, float] = {}
        ids, received = [np.empty(0, np.uint64)], [np.empty(0)]
        for events in batches(self._log.read(self._files)):
            self.stores.update(event["store"] for event in events)
            for click in (event for event in events if event["type"] == "click"):
                name = token(click["id"])
                self._click_times[name] = min(click["timestamp"], self._click_times.get(name, np.inf))
            shown = [event for event in events if event["type"] == "impression"]
            ids.append(np.array([token(event["id"]) for event in shown], np.uint64))
            received.append(np.array([event["received"] for event in shown]))
        self._kept = _last_of_each(np.concatenate(ids), np.concatenate(received))

    def __iter__(self) -> Iterator[Event]:
        """Every line, repeats included."""
        return self._log.read(self._files)

    def impressions(self) -> Iterator[Event]:
        """An event is logged before it is counted, so of several copies the last is the one that counted."""
        shown = (event for event in self if event["type"] == "impression")
        return (event for event, kept in zip(shown, self._kept, strict=True) if kept)

    def rows(
        self,
        fields: Fields,
        wanted: Callable[[Event], bool],
        window_seconds: float = np.inf,
        owed: Callable[[Event], int] = lambda event: 0,
    ) -> Iterator[Rows]:
        """A click after the window is counted, as the service counted it, but is not a label."""
        for events in batches(filter(wanted, self.impressions())):
            time = np.array([event["timestamp"] for event in events], np.float64)
            click_time = np.maximum(time, [self._click_times.get(token(event["id"]), np.inf) for event in events])
            position = np.array([event.get("position") for event in events], np.float64)
            viewer, ad = fields.viewer_side.read(events, stored=True), fields.ad_side.read(events, stored=True)
            yield Rows(
                time,
                click_time,
                (np.isfinite(click_time) & (click_time - time <= window_seconds)).astype(np.float32),
                np.ones(len(events)),
                as_positions(position),
                np.zeros(len(events), np.int64),
                np.array(list(map(owed, events)), np.uint64),
                viewer,
                ad,
                fields.pair_side.read(events, stored=True),
            )


def batches(events: Iterator[Event], size: int = BATCH_EVENTS) -> Iterator[list[Any]]:
    while batch := list(islice(events, size)):
        yield batch


def _last_of_each(ids: Array, received: Array) -> Array:
    order = np.lexsort((received, ids))
    kept = np.ones(len(ids), bool)
    kept[order[:-1]] = ids[order[:-1]] != ids[order[1:]]
    return kept
