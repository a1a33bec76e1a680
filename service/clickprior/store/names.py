"""The names in a store. Each starts with the hash tag of one of 64 shards, so no id can choose its own."""

from binascii import crc_hqx
from itertools import count

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

SHARDS = 64


def _prefixes() -> list[bytes]:
    """One tag in each 64th of Redis Cluster's 16,384 slots, so that an even split of slots is one of shards."""
    found: dict[int, bytes] = {}
    numbers = count(1000)
    while len(found) < SHARDS:
        tag = b"%d" % next(numbers)
        found.setdefault(crc_hqx(tag, 0) % 16_384 * SHARDS // 16_384, b"cp{%b}" % tag)
    return [found[shard] for shard in range(SHARDS)]


_PREFIXES = _prefixes()
METADATA = _PREFIXES[0] + b"ledger"
ANY_SHARD = b"cp{????}"
"""A glob for the tags."""


def in_every_shard(start: bytes) -> list[bytes]:
    return [prefix + start for prefix in _PREFIXES]


def shard_of(name: bytes) -> bytes:
    return name[: name.index(b"}") + 1]


_RECORDS = np.array([(prefix + b"n", 0) for prefix in _PREFIXES], [("start", "S9"), ("name", ">u8")])


def records(names: ArrayLike) -> list[bytes]:
    """These end in the eight bytes of the record's 64-bit name."""
    names = np.asarray(names, np.uint64)
    found = _RECORDS.take(names.astype(np.uint8) % SHARDS)
    found["name"] = names
    return found.view("V17").tolist()  # type: ignore[no-any-return]


def ad(ad_id: str) -> bytes:
    """An ad's entry in the catalogue."""
    raw = ad_id.encode()
    return b"%ba%b" % (_PREFIXES[xxh3_64_intdigest(raw) % SHARDS], raw)


def user(user_id: str) -> bytes:
    """A user's entry in the catalogue."""
    raw = user_id.encode()
    return b"%bu%b" % (_PREFIXES[xxh3_64_intdigest(raw) % SHARDS], raw)


def event_state(event_id: str) -> bytes:
    """What has arrived of an impression and its click."""
    raw = event_id.encode()
    return b"%be%b" % (_PREFIXES[xxh3_64_intdigest(raw) % SHARDS], raw)


def idempotency_key(shard: int, work: bytes) -> bytes:
    """Proof that one shard has had its part of some work."""
    return b"%br%b" % (_PREFIXES[shard], xxh3_128_hexdigest(work).encode())
