"""What the store remembers under an event's id, so that a repeat adds nothing and a click finds its impression."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Self

import numpy as np
from msgspec import Struct

from clickprior.arrays import Array

_CLICK = b"c"


class Stage(IntEnum):
    """How much of an impression and its click can be counted, or has been."""

    NOTHING = 0
    SHOWN = 1
    CLICKED = 2


def impression_dtype(keys: int) -> np.dtype[np.void]:
    """All that counting needs of an impression. `version` names the totals of the version that scored it, or is 0."""
    return np.dtype([("time", "<f8"), ("score", "<f8"), ("version", "<u8"), ("cells", "<u8", (keys,))])


class EventState(Struct, gc=False, frozen=True):
    impression: bytes = b""  # one `impression_dtype`, once it has come
    clicked: bool = False

    @property
    def stage(self) -> Stage:
        if not self.impression:
            return Stage.NOTHING
        return Stage.CLICKED if self.clicked else Stage.SHOWN

    def encode(self) -> bytes:
        return self.impression + _CLICK if self.clicked else self.impression

    @classmethod
    def decode(cls, stored: bytes | None) -> Self:
        if not stored:
            return cls()
        end = len(stored) // 8 * 8  # of the impression's 8-byte fields
        return cls(stored[:end], stored[end:] == _CLICK)


def impressions_of(states: Sequence[EventState], keys: int) -> Array:
    """An impression that came before a key was counted has cell 0 for it."""
    dtype = impression_dtype(keys)
    size = dtype.itemsize
    return np.frombuffer(b"".join([state.impression[:size].ljust(size, b"\0") for state in states]), dtype)
