"""Cells as a store holds them.

A stored record is runs end to end, and a run is merged cells. So adding to a record is appending a run.

    run   = cells: u16, length in bytes: u32, cell...
    cell  = form and place of its kind: u8, [kind: u64, where it is new to the run], name: u64, then by form:
    ONCE    last: f64, expected clicks: f32                      One impression, and no click
    AGAIN                                                        The same impression as the cell before it
    NARROW  first: f64, last: f64, which sums follow: u16, f32...
    WIDE    first: f64, last: f64, which sums follow: u16, f64...

Times and counts are kept exactly. Only the decayed and the expected sums of a small cross or user are rounded, to the
float32 in which they are read.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from msgspec import msgpack

from clickprior.arrays import Array, Tokens
from clickprior.counts.cells import CELL, EXPIRES, HORIZONS, fill
from clickprior.counts.unaligned import get, put
from clickprior.jit import kernel, step

_ONCE, _AGAIN, _NARROW, _WIDE = range(4)
_FORMS, _KINDS = 4, 64
RUN_HEADER_BYTES = 6
_SUMS = 3 * HORIZONS + 4
_SUMS_AT = CELL.fields["impressions"][1]  # type: ignore[index]
_MOST_CELL_BYTES = 3 + CELL.itemsize
_MOST_NARROW_IMPRESSIONS = 256
"""Each rewriting rounds again, so a cell that has had more is kept exactly."""
_NIL, _BIN_8, _ARRAY_16 = 0xC0, 0xC4, 0xDC  # MessagePack's


class Stored(NamedTuple):
    """Stored records, as kernels take them."""

    content: Array  # bytes
    bounds: Array  # [records, 2]: where each starts and stops
    kinds: Tokens  # scratch


def gather(stored: Sequence[bytes | None]) -> tuple[Stored, int]:
    """With the number of their cells. MessagePack is the quickest way from a list of bytes to one array."""
    content = np.frombuffer(msgpack.encode(stored), np.uint8)
    gathered = Stored(content, np.empty((len(stored), 2), np.int64), np.empty(_KINDS, np.uint64))
    if (cells := _find_bounds(content, gathered.bounds)) < 0:
        raise ValueError("A stored record is damaged. Run `clickprior backfill --rebuild`.")
    return gathered, cells


def pack(cells: Array, sizes: Array, starts: Array | None = None) -> list[bytes]:
    """One run for each record, or b"" if it is empty. Without `starts`, the records' cells are end to end."""
    sizes = sizes.astype(np.int64)
    starts = np.cumsum(sizes) - sizes if starts is None else starts.astype(np.int64)
    content = np.empty(RUN_HEADER_BYTES * len(sizes) + _MOST_CELL_BYTES * int(sizes.sum()), np.uint8)
    bounds = np.zeros(len(sizes) + 1, np.int64)
    _pack(cells, starts, sizes, np.empty(_KINDS, np.uint64), content, bounds)
    packed = content[: bounds[-1]].tobytes()
    return [packed[start:stop] for start, stop in pairwise(bounds.tolist())]


def first_run_bytes(stored: bytes) -> int:
    return int.from_bytes(stored[2:RUN_HEADER_BYTES], "little")


@kernel
def _find_bounds(content: Array, bounds: Array) -> int:
    """Returns how many cells there are, or -1 if some runs do not add up to their record."""
    at, cells = 1 if content[0] < _ARRAY_16 else 3 + 2 * (content[0] - _ARRAY_16), 0
    for record in range(len(bounds)):
        length_bytes, length = 0 if content[at] == _NIL else 1 << (content[at] - _BIN_8), 0
        for place in range(at + 1, at + 1 + length_bytes):
            length = 256 * length + content[place]
        at += 1 + length_bytes
        stop = at + length
        bounds[record, 0], bounds[record, 1] = at, stop
        while at + RUN_HEADER_BYTES <= stop and get(content, at + 2, np.uint32):
            cells += run_size(content, at)
            at += get(content, at + 2, np.uint32)
        if at != stop:
            return -1
    return cells


@step
def run_size(content: Array, at: int) -> int:
    return int(get(content, at, np.uint16))


@step
def unpack(stored: Stored, at: int, known: int, cell: Any, previous: Any) -> tuple[int, int]:
    """Read one cell of a run that has had `known` kinds. Returns where the next starts, and how many are known then."""
    content = stored.content
    form, place = content[at] % _FORMS, content[at] // _FORMS
    at += 1
    if place == known:
        stored.kinds[place] = get(content, at, np.uint64)
        at, known = at + 8, min(known + 1, _KINDS - 1)
    cell.kind, cell.name = stored.kinds[place], get(content, at, np.uint64)
    at += 8
    if form == _AGAIN:
        fill(cell, previous.last, 1.0, 0.0, previous.expected[0])
        return at, known
    if form == _ONCE:
        fill(cell, get(content, at, np.float64), 1.0, 0.0, get(content, at + 8, np.float32))
        return at + 12, known
    cell.first, cell.last = get(content, at, np.float64), get(content, at + 8, np.float64)
    present = get(content, at + 16, np.uint16)
    at += 18
    for index in range(_SUMS):
        value = 0.0
        if present >> index & 1:
            value = get(content, at, np.float64) if form == _WIDE else np.float64(get(content, at, np.float32))
            at += 8 if form == _WIDE else 4
        put(cell, _SUMS_AT + 8 * index, np.float64, value)
    return at, known


@kernel
def _pack(cells: Array, starts: Array, sizes: Array, kinds: Tokens, content: Array, bounds: Array) -> None:
    for record in range(len(sizes)):
        at = start = bounds[record]
        if sizes[record]:
            at = _pack_cells(cells[starts[record] : starts[record] + sizes[record]], kinds, content, start)
            put(content, start, np.uint16, sizes[record])
            put(content, start + 2, np.uint32, at - start)
        bounds[record + 1] = at


@step
def _pack_cells(cells: Array, kinds: Tokens, content: Array, start: int) -> int:
    at, known, form = start + RUN_HEADER_BYTES, 0, _WIDE
    for index in range(len(cells)):
        cell, follows_one, place = cells[index], form <= _AGAIN, 0
        form = _form(cell)
        if form == _ONCE and follows_one and _same_impression(cell, cells[index - 1]):
            form = _AGAIN
        while place < known and kinds[place] != cell.kind:
            place += 1
        content[at] = place * _FORMS + form
        at += 1
        if place == known:
            kinds[place] = cell.kind
            put(content, at, np.uint64, cell.kind)
            at, known = at + 8, min(known + 1, _KINDS - 1)
        put(content, at, np.uint64, cell.name)
        at = _pack_sums(cell, form, content, at + 8)
    return at


@step
def _pack_sums(cell: Any, form: int, content: Array, at: int) -> int:
    if form == _AGAIN:
        return at
    put(content, at, np.float64, cell.first)
    if form == _ONCE:
        put(content, at + 8, np.float32, cell.expected[0])
        return at + 12
    put(content, at + 8, np.float64, cell.last)
    present, end = 0, at + 18
    for index in range(_SUMS):
        value = get(cell, _SUMS_AT + 8 * index, np.float64)
        if form == _WIDE and value != 0:
            put(content, end, np.float64, value)
            present, end = present | 1 << index, end + 8
        elif np.float32(value) != 0:
            put(content, end, np.float32, value)
            present, end = present | 1 << index, end + 4
    put(content, at + 16, np.uint16, present)
    return end


@step
def _form(cell: Any) -> int:
    if not cell.kind & EXPIRES or cell.impressions[0] > _MOST_NARROW_IMPRESSIONS:
        return _WIDE
    once = cell.first == cell.last and cell.unsettled_impressions == 1 and cell.unsettled_clicks == 0
    once &= cell.withheld_impressions == 0 and cell.withheld_clicks == 0
    for horizon in range(HORIZONS):
        once &= cell.impressions[horizon] == 1 and cell.clicks[horizon] == 0
        once &= cell.expected[horizon] == cell.expected[0]
    if once:
        return _ONCE
    exact = _fits(cell.impressions[0], cell.clicks[0]) and _fits(cell.unsettled_impressions, cell.unsettled_clicks)
    return _NARROW if exact and _fits(cell.withheld_impressions, cell.withheld_clicks) else _WIDE


@step
def _fits(impressions: float, clicks: float) -> bool:
    return bool(np.float32(impressions) == impressions and np.float32(clicks) == clicks)


@step
def _same_impression(cell: Any, other: Any) -> bool:
    return bool(cell.last == other.last and np.float32(cell.expected[0]) == np.float32(other.expected[0]))
