"""Where the workers of one server post their totals, so that any of them can answer for all.

It is one file, with a seat for each worker. The file is never mapped: on a full disk a write to it then fails, where a
write to a mapping would kill the process.
"""

import fcntl
import os
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import NamedTemporaryFile

from msgspec import msgpack
from xxhash import xxh3_64_intdigest

Series = tuple[str, ...]
"""A metric's name, and then its labels."""
Totals = dict[Series, float]
_VARIABLE = "_CLICKPRIOR_BOARD"
_MEMORY_FOLDER = "/dev/shm"
_SEAT_BYTES = 1 << 20
_HEAD = struct.Struct("<QQ")  # the length and the checksum of what follows
_decode = msgpack.Decoder(Totals).decode


@contextmanager
def offered(workers: int) -> Iterator[None]:
    """To the workers that this process starts meanwhile. One seat is spare, for a restart that overlaps."""
    folder = _MEMORY_FOLDER if os.access(_MEMORY_FOLDER, os.W_OK) else None
    with NamedTemporaryFile(prefix="clickprior-metrics-", dir=folder) as file:
        file.truncate((workers + 1) * _SEAT_BYTES)
        os.environ[_VARIABLE] = file.name
        yield


class Board:
    """One worker's view. Unless a board was offered, there are no others."""

    def __init__(self) -> None:
        self._file, self._seat = -1, None
        self._posted: dict[int, Totals] = {}  # by seat, as last read whole
        if path := os.environ.get(_VARIABLE):
            self._file = os.open(path, os.O_RDWR)
            self._posted = {seat: {} for seat in range(os.fstat(self._file).st_size // _SEAT_BYTES)}
            self._seat = next(filter(self._take, self._posted), None)

    def _take(self, seat: int) -> bool:
        """The lock is the kernel's, so it ends with its process."""
        with suppress(OSError):
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, seat)
            return True
        return False

    def inherited(self) -> Totals:
        """What the last worker in this seat had counted."""
        return {} if self._seat is None else dict(self._read(self._seat))

    def post(self, totals: Totals) -> None:
        if self._seat is not None:
            content = msgpack.encode(totals)
            with suppress(OSError):
                head = _HEAD.pack(len(content), xxh3_64_intdigest(content))
                os.pwrite(self._file, head + content, self._seat * _SEAT_BYTES)

    def with_the_others(self, own: Totals) -> Totals:
        totals = Counter(own)
        for seat in self._posted.keys() - {self._seat}:
            totals.update(self._read(seat))
        return dict(totals)

    def _read(self, seat: int) -> Totals:
        length, checksum = _HEAD.unpack(os.pread(self._file, _HEAD.size, seat * _SEAT_BYTES))
        content = os.pread(self._file, min(length, _SEAT_BYTES), seat * _SEAT_BYTES + _HEAD.size)
        if xxh3_64_intdigest(content) == checksum:  # or else it is being written
            self._posted[seat] = _decode(content)
        return self._posted[seat]
