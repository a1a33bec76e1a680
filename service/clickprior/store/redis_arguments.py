"""Thousands of arguments in Redis's protocol, by way of MessagePack, in a tenth of the time that hiredis takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import msgpack

from clickprior.arrays import Array
from clickprior.jit import kernel, step

_FIXED_ARRAY, _BIN_8, _UINT_8, _ARRAY_16 = 0x90, 0xC4, 0xCC, 0xDC  # MessagePack's
_DOLLAR, _ZERO, _RETURN, _NEWLINE = b"$0\r\n"
_MOST_FRAME_BYTES = 20
_encode = msgpack.Encoder().encode


def command(arguments: Sequence[Any], count: int) -> bytes:
    """There are `count` arguments: bytes, or whole numbers from 0 up, in lists and tuples of any depth."""
    return b"*%d\r\n" % count + _framed(arguments, count, b"")


def commands(name: bytes, arguments: Sequence[bytes]) -> bytes:
    """The same command for each argument."""
    return bytes(_framed(arguments, len(arguments), b"*2\r\n$%d\r\n%b\r\n" % (len(name), name)))


def _framed(arguments: Sequence[Any], count: int, before_each: bytes) -> memoryview:
    packed = _encode(arguments)
    framed = np.empty(len(packed) + count * (_MOST_FRAME_BYTES + len(before_each)), np.uint8)
    return framed.data[: _frame(packed, before_each, count, framed)]


@kernel
def _frame(packed: bytes, before_each: bytes, count: int, framed: Array) -> int:
    at = end = 0
    while at < len(packed) and count:
        code = int(packed[at])
        if _FIXED_ARRAY <= code < _BIN_8 or code >= _ARRAY_16:
            at += 1 if code < _ARRAY_16 else 3 + 2 * (code - _ARRAY_16)
            continue
        number, width = code, 0
        if code >= _BIN_8:
            number, width = 0, 1 << (code - (_BIN_8 if code < _UINT_8 else _UINT_8))
            for place in range(at + 1, at + 1 + width):
                number = 256 * number + packed[place]
        at, count = at + 1 + width, count - 1
        end = _copy(before_each, 0, len(before_each), framed, end)
        framed[end] = _DOLLAR
        if _BIN_8 <= code < _UINT_8:
            end = _end_line(framed, _copy(packed, at, number, framed, _line_of(number, framed, end + 1)))
            at += number
        else:
            end = _line_of(number, framed, _line_of(_digits(number), framed, end + 1))
    return end


@step
def _copy(source: bytes, start: int, size: int, framed: Array, end: int) -> int:
    for place in range(size):
        framed[np.uint64(end + place)] = source[np.uint64(start + place)]  # unsigned, or else it is not vectorised
    return end + size


@step
def _digits(number: int) -> int:
    digits = 1
    while number >= 10:
        number, digits = number // 10, digits + 1
    return digits


@step
def _line_of(number: int, framed: Array, start: int) -> int:
    end = start + _digits(number)
    for place in range(end - 1, start - 1, -1):
        framed[place], number = _ZERO + number % 10, number // 10
    return _end_line(framed, end)


@step
def _end_line(framed: Array, end: int) -> int:
    framed[end], framed[end + 1] = _RETURN, _NEWLINE
    return end + 2
