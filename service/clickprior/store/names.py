"""The names in a store. Each starts with the hash tag of one of 64 shards, so no id can choose its own."""

import secrets
from binascii import crc_hqx, hexlify
from collections.abc import Iterable
from itertools import count
from operator import itemgetter
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from clickprior.store.base import MARK_BYTES

SHARDS = 64


def _slot(tag: bytes) -> int:
    return crc_hqx(tag, 0) % 16_384


def _prefixes() -> list[bytes]:
    """One tag in each 64th of Redis Cluster's 16,384 slots, so that an even split of slots is one of shards."""
    found: dict[int, bytes] = {}
    numbers = count(1000)
    while len(found) < SHARDS:
        tag = b"%d" % next(numbers)
        found.setdefault(_slot(tag) * SHARDS // 16_384, b"cp{%b}" % tag)
    return [found[shard] for shard in range(SHARDS)]


_PREFIXES = _prefixes()
_NUMBERS = {prefix: number for number, prefix in enumerate(_PREFIXES)}
METADATA = _PREFIXES[0] + b"ledger"
ANY_SHARD = b"cp{????}"
"""A glob for the tags."""
SLOTS = {prefix: _slot(prefix[3:-1]) for prefix in _PREFIXES}
shard_of = itemgetter(slice(len(ANY_SHARD)))
"""The tag that a name starts with."""

# A route is a shard's tag, a generation and a letter; two digits that the first buckets have; the digits of a mark; and
# that mark. Only the mark is stored, so 74 bits of an id's hash tell it from the others.
ROUTE_START_BYTES = len(ANY_SHARD + b"g123456e")
ROUTE_ROOT_BYTES = ROUTE_START_BYTES + 2
ROUTE_BYTES = ROUTE_ROOT_BYTES + 2 * MARK_BYTES
_IN_BASE_FOUR = bytes.maketrans(b"0123456789abcdef", b"0123" * 4)


def digits_of(hashed: bytes) -> bytes:
    """Two for each byte, from 0 to 3."""
    return hexlify(hashed).translate(_IN_BASE_FOUR)


def in_every_shard(start: bytes) -> list[bytes]:
    return [prefix + start for prefix in _PREFIXES]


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
        self._state_starts = [start + b"e" for start in self._starts]
        self._proof_starts = [start + b"r" for start in self._starts]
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

    def routes(self, event_ids: Iterable[str]) -> list[bytes]:
        """To the state of each id: what has arrived of an impression and its click."""
        starts = self._state_starts
        return [
            starts[hashed[0] % SHARDS] + digits_of(hashed[-MARK_BYTES - 1 :]) + hashed[-MARK_BYTES:]
            for hashed in map(xxh3_128_digest, map(str.encode, event_ids))
        ]

    def proof(self, shard: int, route: bytes) -> bytes:
        """The route to the proof that one shard has had its part of an event."""
        return self._proof_starts[shard] + route[ROUTE_START_BYTES:]

    def heads(self, sharded: bool) -> list[bytes]:
        """How far each shard has got. Shards that can only be lost together have one."""
        return [start + b"h" for start in self._starts[: SHARDS if sharded else 1]]
