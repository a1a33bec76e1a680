"""The names in a store. Each starts with the hash tag of one of 64 shards, so no id can choose its own."""

import secrets
from binascii import crc_hqx
from itertools import count
from typing import Self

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
_NUMBERS = {prefix: number for number, prefix in enumerate(_PREFIXES)}
METADATA = _PREFIXES[0] + b"ledger"
ANY_SHARD = b"cp{????}"
"""A glob for the tags."""


def in_every_shard(start: bytes) -> list[bytes]:
    return [prefix + start for prefix in _PREFIXES]


def shard_of(name: bytes) -> bytes:
    return name[: name.index(b"}") + 1]


def ad(ad_id: str) -> bytes:
    """An ad's entry in the catalogue."""
    raw = ad_id.encode()
    return b"%ba%b" % (_PREFIXES[xxh3_64_intdigest(raw) % SHARDS], raw)


def user(user_id: str) -> bytes:
    """A user's entry in the catalogue."""
    raw = user_id.encode()
    return b"%bu%b" % (_PREFIXES[xxh3_64_intdigest(raw) % SHARDS], raw)


CATALOGUE_REVISIONS = in_every_shard(b"revision of the ads")
"""Each changes along with any ad's entry in its shard."""


def shard_number(name: bytes) -> int:
    return _NUMBERS[name[: len(_PREFIXES[0])]]


def entry_id(name: bytes) -> str:
    """Of an entry's name."""
    return name[len(_PREFIXES[0]) + 1 :].decode()


def shadowing(version: str) -> bytes:
    """A version's totals as the shadow. The history does not have them, so they outlast a rebuild."""
    return b"%bs%b" % (_PREFIXES[0], version.encode())


def shard_of_event(event_id: str) -> int:
    return xxh3_64_intdigest(event_id.encode()) % SHARDS


def trial_ticket(event_id: str) -> bytes:
    """An impression's part in the trials that are running."""
    return b"%bt%b" % (_PREFIXES[shard_of_event(event_id)], event_id.encode())


def trial_sums(trial_id: int, shard: int) -> bytes:
    """One shard's part of a trial's sums."""
    return b"%bc%x" % (_PREFIXES[shard], trial_id)


class Generation:
    """The names of one copy of the counts. A rebuild writes a new one beside the one in use."""

    START = b"g"
    _ID_CHARACTERS = 6

    def __init__(self, own_id: str) -> None:
        self.id = own_id
        self._starts = in_every_shard(self.START + own_id.encode())
        layout = [("start", f"S{len(self._starts[0]) + 1}"), ("name", ">u8")]
        self._records = np.array([(start + b"n", 0) for start in self._starts], layout)

    @classmethod
    def new(cls) -> Self:
        return cls(secrets.token_urlsafe(cls._ID_CHARACTERS)[: cls._ID_CHARACTERS])

    @classmethod
    def id_in(cls, name: bytes) -> str:
        return name[len(_PREFIXES[0] + cls.START) :][: cls._ID_CHARACTERS].decode()

    def records(self, names: ArrayLike) -> list[bytes]:
        """These end in the eight bytes of the record's 64-bit name."""
        names = np.asarray(names, np.uint64)
        found = self._records.take(names.astype(np.uint8) % SHARDS)
        found["name"] = names
        return found.view(f"V{found.itemsize}").tolist()  # type: ignore[no-any-return]

    def event_state(self, event_id: str) -> bytes:
        """What has arrived of an impression and its click."""
        raw = event_id.encode()
        return b"%be%b" % (self._starts[xxh3_64_intdigest(raw) % SHARDS], raw)

    def idempotency_key(self, shard: int, work: bytes) -> bytes:
        """Proof that one shard has had its part of some work."""
        return b"%br%b" % (self._starts[shard], xxh3_128_hexdigest(work).encode())

    def heads(self, sharded: bool) -> list[bytes]:
        """How far each shard has got. Shards that can only be lost together have one."""
        return [start + b"h" for start in self._starts[: SHARDS if sharded else 1]]
