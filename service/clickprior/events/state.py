"""What the store remembers under an event's id, so that a repeat adds nothing and a click finds its impression.

It is an entry in a bucket: the id's mark, then a 64-bit word, then the packed impression. From its highest bits down,
the word has the millisecond at which the id closes, the impression's length, `built_in` and `clicked`.
"""

import math
import struct
from enum import IntEnum

from msgspec import Struct

from clickprior.store.base import MARK_BYTES

GRACE_SECONDS = 60
"""A state is kept this long after it closes, so that it cannot vanish from under a writer that found it open."""
_HEAD = struct.Struct(f"<{MARK_BYTES}sQ")
_BUILT_IN_SHIFT, _LENGTH_SHIFT, _CLOSES_SHIFT = 1, 3, 15
_LENGTHS = 1 << _CLOSES_SHIFT - _LENGTH_SHIFT


class Stage(IntEnum):
    """How much of an impression and its click can be counted, or has been."""

    NOTHING = 0
    SHOWN = 1
    CLICKED = 2


class EventState(Struct, gc=False, frozen=True):
    impression: bytes = b""  # packed, once it has come
    closes: float = 0.0  # from then on the id is new again
    clicked: bool = False
    built_in: int = 0  # the `Stage` that is in the counts without a proof of its own, as after a rebuild

    @property
    def stage(self) -> int:
        return 1 + self.clicked if self.impression else 0

    def at(self, now: float) -> EventState:
        return self if now < self.closes else UNSEEN

    def joined(self, other: EventState) -> EventState:
        """With what it lacks of another state of the same id. This very object, if that is nothing."""
        if not self.closes:
            return other
        if other.impression and not self.impression:
            return EventState(other.impression, self.closes, self.clicked or other.clicked, other.built_in)
        if other.clicked and not self.clicked:
            return EventState(self.impression, self.closes, True, self.built_in)
        return self

    def ttl_seconds(self, now: float) -> int:
        return math.ceil(self.closes - now) + GRACE_SECONDS if now < self.closes else GRACE_SECONDS

    def encode(self, mark: bytes) -> bytes:
        word = round(self.closes * 1000) << _CLOSES_SHIFT | len(self.impression) << _LENGTH_SHIFT
        return _HEAD.pack(mark, word | self.built_in << _BUILT_IN_SHIFT | self.clicked) + self.impression

    @staticmethod
    def decode(bucket: bytes, at: int) -> EventState:
        _, word = _HEAD.unpack_from(bucket, at)
        start, length = at + _HEAD.size, (word >> _LENGTH_SHIFT) % _LENGTHS
        closes, built_in = (word >> _CLOSES_SHIFT) / 1000, word >> _BUILT_IN_SHIFT & 3
        return EventState(bucket[start : start + length], closes, bool(word & 1), built_in)


UNSEEN = EventState()


def first_closes(bucket: bytes) -> float:
    """Of its oldest entry."""
    return (_HEAD.unpack_from(bucket)[1] >> _CLOSES_SHIFT) / 1000  # type: ignore[no-any-return]


def entries(bucket: bytes) -> list[tuple[bytes, float]]:
    """Each with the time at which it closes."""
    found, at = [], 0
    while at < len(bucket):
        _, word = _HEAD.unpack_from(bucket, at)
        start, at = at, at + _HEAD.size + (word >> _LENGTH_SHIFT) % _LENGTHS
        found.append((bucket[start:at], (word >> _CLOSES_SHIFT) / 1000))
    return found
