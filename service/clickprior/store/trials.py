"""The sums by which a canary or a shadow is compared with the live version.

Users are dealt into buckets, whose spread gives an interval over users. The history does not have these sums, so
they lie outside the generations, and outlast a rebuild.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array
from clickprior.attributes.values import token
from clickprior.schemas import TrialRole
from clickprior.store import names
from clickprior.store.base import Append, Store

BUCKETS = 64
TTL_SECONDS = 30 * 86_400
"""From the last event that was added."""


class Arm(IntEnum):
    LIVE = 0
    TRIED = 1


SUMS = np.dtype([("impressions", "<f8"), ("clicks", "<f8"), ("predicted_clicks", "<f8"), ("loss", "<f8")])
ROW = np.dtype([("arm", "u1"), ("bucket", "u1"), *SUMS.descr])
"""A record is any number of these, which add up."""
_MOST_ROWS = 2 * len(Arm) * BUCKETS


class Trial(NamedTuple):
    """One period in which a version is tried beside the live one."""

    role: TrialRole
    version: str
    live_version: str
    since: float | None  # the first release did not note it

    @property
    def id(self) -> int:
        return token(repr(tuple(self)))


def added_up(rows: Array) -> Array:
    """[arms, buckets] of `ROW`."""
    sums = np.zeros((len(Arm), BUCKETS), ROW)
    sums["arm"], sums["bucket"] = np.indices(sums.shape)
    for field in SUMS.names or ():
        np.add.at(sums[field], (rows["arm"], rows["bucket"]), rows[field])
    return sums


def _rows(stored: Iterable[bytes | None]) -> Array:
    return np.frombuffer(b"".join(filter(None, stored)), ROW)


def _merged(rows: Array) -> bytes:
    sums = added_up(rows)
    return sums[(sums["impressions"] > 0) | (sums["clicks"] > 0)].tobytes()


def append(name: bytes, rows: Array, stored: bytes | None) -> Append:
    """A record that has grown long is rewritten merged."""
    added = _merged(rows)
    whole = _rows([stored, added])
    if stored and len(whole) > _MOST_ROWS:
        return Append(name, added, stored, _merged(whole), TTL_SECONDS)
    return Append(name, added, ttl_seconds=TTL_SECONDS)


async def read_sums(store: Store, trial: Trial) -> Array:
    return added_up(_rows(await store.read([names.trial_sums(trial.id, shard) for shard in range(names.SHARDS)])))
