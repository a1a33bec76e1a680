"""What the store remembers under an event's id, so that a repeat adds nothing and a click finds its impression."""

import math
import struct
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from clickprior.arrays import Array, Tokens
from clickprior.store import totals

GRACE_SECONDS = 60
"""A state is kept this long after it closes, so that it cannot vanish from under a writer that found it open."""
_ENDING = struct.Struct("<d?B")


class Stage(IntEnum):
    """How much of an impression and its click can be counted, or has been."""

    NOTHING = 0
    SHOWN = 1
    CLICKED = 2


def impression_dtype(keys: int) -> np.dtype[np.void]:
    """All that counting needs of an impression. `version` names the totals of the version that scored it, or is 0."""
    return np.dtype([("time", "<f8"), ("score", "<f8"), ("version", "<u8"), ("cells", "<u8", (keys,))])


def packed(times: ArrayLike, scores: ArrayLike, versions: ArrayLike, cells: Tokens) -> list[bytes]:
    """Impressions as their states hold them."""
    rows = np.zeros(len(cells), impression_dtype(cells.shape[1]))
    rows["time"], rows["score"], rows["version"], rows["cells"] = times, scores, versions, cells
    return rows.view(f"V{rows.itemsize}").tolist()  # type: ignore[no-any-return]


def scored_by(version: str | None, score: float | None) -> int:
    """An impression's `version`."""
    return totals.version_record(version) if version and score is not None else 0


class EventState(Struct, gc=False, frozen=True):
    impression: bytes = b""  # one `impression_dtype`, once it has come
    closes: float = 0.0  # from then on the id is new again
    clicked: bool = False
    built_in: int = Stage.NOTHING  # the stage that a rebuild counted, which has left no idempotency keys

    @property
    def stage(self) -> Stage:
        if not self.impression:
            return Stage.NOTHING
        return Stage.CLICKED if self.clicked else Stage.SHOWN

    def at(self, now: float) -> "EventState":
        return self if now < self.closes else UNSEEN

    def joined(self, other: "EventState") -> "EventState":
        """With what it lacks of another state of the same id. This very object, if that is nothing."""
        if not self.closes:
            return other
        if other.impression and not self.impression:
            return EventState(other.impression, self.closes, self.clicked or other.clicked, other.built_in)
        if other.clicked and not self.clicked:
            return EventState(self.impression, self.closes, True, self.built_in)
        return self

    def ttl_seconds(self, now: float) -> int:
        return max(math.ceil(self.closes - now), 0) + GRACE_SECONDS

    def encode(self) -> bytes:
        return self.impression + _ENDING.pack(self.closes, self.clicked, self.built_in) if self.closes else b""

    @staticmethod
    def decode(stored: bytes | None) -> "EventState":
        if not stored:
            return UNSEEN
        end = len(stored) - _ENDING.size
        return EventState(stored[:end], *_ENDING.unpack_from(stored, end))


UNSEEN = EventState()


def impressions_of(states: Sequence[EventState], keys: int) -> Array:
    return np.frombuffer(b"".join([state.impression for state in states]), impression_dtype(keys))
