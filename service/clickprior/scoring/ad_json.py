"""Ads in JSON as columns: where in the text each value is, and a fingerprint of it. No value is decoded here.

The text is ads with commas between them, each an id or an object, and its syntax has been checked.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import json

from clickprior.arrays import Array, Tokens
from clickprior.jit import kernel, step
from clickprior.schemas import MAX_IGNORED, MAX_TEXT_CHARACTERS

_QUOTE, _BACKSLASH, _COMMA, _COLON, _SPACE, _NULL, _OPEN_ARRAY, _CLOSE_ARRAY, _OPEN_OBJECT, _CLOSE_OBJECT = (
    b'"\\,: n[]{}'
)
_SEED, _MULTIPLIER = np.uint64(0xCBF29CE484222325), np.uint64(0x9E3779B97F4A7C15)
_UNREAD = np.dtype([("name", "u8"), ("owner", "i8"), ("start", "i8"), ("stop", "i8")])
_ESCAPED_NAME = -1


class AdColumns(NamedTuple):
    """The first column is the id."""

    text: Array
    spans: Array  # [ads, columns, 2]: a value's start and stop, wherever it has a fingerprint
    fingerprints: Tokens  # [ads, columns]: 0 for a value that is absent, null or empty text
    keys: Tokens  # [ads]: of the id and the ad's own attributes together
    doubtful: Array  # [ads]: whether it may be no ad at all, or have an unread attribute that no ad may have

    def as_array(self, ads: Array, columns: Array) -> bytes:
        """The values at these pairs of an ad and a column, as a JSON array."""
        room = _copy_values(self.text, self.spans, self.fingerprints, ads, columns, np.empty(0, np.uint8))
        out = np.empty(room, np.uint8)
        _copy_values(self.text, self.spans, self.fingerprints, ads, columns, out)
        return b"[%b]" % out[:-1].tobytes()

    def column(self, ads: Array, column: int) -> bytes:
        return self.as_array(ads, np.full(len(ads), column))


class AdScanner:
    def __init__(self, own_names: Sequence[str], pair_names: Sequence[str]) -> None:
        """An ad is known by the values of `own_names`, of which the first is the id."""
        spellings = [np.frombuffer(json.encode(name), np.uint8) for name in (*own_names, *pair_names)]
        self._names = np.array([_fingerprint_of(spelling) for spelling in spellings], np.uint64)
        self._own_columns = len(own_names)

    def scan(self, text: bytes, owners: Array) -> tuple[AdColumns, dict[int, list[str]]]:
        """`owners` [ads] never fall. With the columns come the other attributes' names, by owner."""
        columns, unread = self._scan(text, owners, respelt=False)
        if unread is None:  # one name has many spellings, and writing it again gives it the one that is looked for
            text = json.encode(json.decode(b"[%b]" % text))[1:-1]
            columns, unread = self._scan(text, owners, respelt=True)
        names: dict[int, list[str]] = {}
        for _, owner, start, stop in unread or ():
            names.setdefault(owner, []).append(json.decode(text[start:stop]))
        return columns, names

    def _scan(self, text: bytes, owners: Array, respelt: bool) -> tuple[AdColumns, list[Any] | None]:
        shape = len(owners), len(self._names)
        columns = AdColumns(
            np.frombuffer(text + b",", np.uint8),
            np.empty((*shape, 2), np.int32),
            np.zeros(shape, np.uint64),
            np.empty(len(owners), np.uint64),
            np.zeros(len(owners), bool),
        )
        unread = np.empty(MAX_IGNORED * (1 + int(owners[-1])), _UNREAD)
        found = _scan(*columns, self._names, self._own_columns, owners, respelt, unread)
        return columns, None if found == _ESCAPED_NAME else unread[:found].tolist()


@kernel
def _scan(
    text: Array,
    spans: Array,
    fingerprints: Tokens,
    keys: Tokens,
    doubtful: Array,
    names: Tokens,
    own_columns: int,
    owners: Array,
    respelt: bool,
    unread: Array,
) -> int:
    """Returns how many `unread` names it listed."""
    at, listed, first_listed = 0, 0, 0
    for ad in range(len(owners)):
        if ad and owners[ad] != owners[ad - 1]:
            first_listed = listed
        at = _skip_gap(text, at)
        if text[at] == _OPEN_OBJECT:
            at, column = _skip_gap(text, at + 1), -1
            while text[at] != _CLOSE_OBJECT:
                name_start, name_stop = at, _text_stop(text, at)
                name = _fingerprint(text, name_start, name_stop, 0)
                start = _skip_gap(text, name_stop)
                stop, is_flat = _value_stop(text, start)
                column = _column_of(names, name, column + 1)
                if column >= 0:
                    _note_value(text, start, stop, column, spans[ad], fingerprints[ad])
                elif not respelt and _has_escape(text, name_start, name_stop):
                    return _ESCAPED_NAME
                else:
                    doubtful[ad] |= not is_flat or stop - start > MAX_TEXT_CHARACTERS
                    if listed - first_listed < MAX_IGNORED and not _is_listed(unread, first_listed, listed, name):
                        entry = unread[listed]
                        entry.name, entry.owner, entry.start, entry.stop = name, owners[ad], name_start, name_stop
                        listed += 1
                at = _skip_gap(text, stop)
            at += 1
        else:
            stop, _ = _value_stop(text, at)
            _note_value(text, at, stop, 0, spans[ad], fingerprints[ad])
            doubtful[ad], at = text[at] == _NULL, stop
        keys[ad] = _SEED
        for column in range(own_columns):
            keys[ad] += fingerprints[ad, column]
    return listed


@step
def _skip_gap(text: Array, at: int) -> int:
    while text[at] <= _SPACE or text[at] == _COMMA or text[at] == _COLON:
        at += 1
    return at


@step
def _text_stop(text: Array, at: int) -> int:
    at += 1
    while text[at] != _QUOTE:
        at += 2 if text[at] == _BACKSLASH else 1
    return at + 1


@step
def _value_stop(text: Array, at: int) -> tuple[int, bool]:
    """Where the value ends, and whether it is one value or a flat array."""
    if text[at] == _QUOTE:
        return _text_stop(text, at), True
    depth, is_flat = 0, True
    while True:
        byte = text[at]
        if byte == _QUOTE:
            at = _text_stop(text, at)
            continue
        if depth == 0 and (byte <= _SPACE or byte == _COMMA or byte == _CLOSE_OBJECT):  # noqa: SIM109
            return at, is_flat
        if byte == _OPEN_ARRAY or byte == _OPEN_OBJECT:  # noqa: SIM109
            depth += 1
            is_flat &= byte == _OPEN_ARRAY and depth == 1
        elif byte == _CLOSE_ARRAY or byte == _CLOSE_OBJECT:  # noqa: SIM109
            depth -= 1
        at += 1


@step
def _has_escape(text: Array, start: int, stop: int) -> bool:
    while start < stop and text[start] != _BACKSLASH:
        start += 1
    return start < stop


@step
def _fingerprint(text: Array, start: int, stop: int, salt: int) -> np.uint64:
    state = _SEED + np.uint64(salt) * _MULTIPLIER
    for at in range(start, stop):
        state = (state ^ np.uint64(text[at])) * _MULTIPLIER
        state ^= state >> np.uint64(32)
    return state


@kernel
def _fingerprint_of(name: Array) -> np.uint64:
    return _fingerprint(name, 0, len(name), 0)


@step
def _column_of(names: Tokens, name: np.uint64, guess: int) -> int:
    if guess < len(names) and names[guess] == name:
        return guess
    for column in range(len(names)):
        if names[column] == name:
            return column
    return -1


@step
def _is_listed(unread: Array, start: int, stop: int, name: np.uint64) -> bool:
    while start < stop and unread[start].name != name:
        start += 1
    return start < stop


@step
def _note_value(text: Array, start: int, stop: int, column: int, spans: Array, fingerprints: Tokens) -> None:
    spans[column, 0], spans[column, 1] = start, stop
    is_absent = text[start] == _NULL or (text[start] == _QUOTE and stop - start == 2)
    fingerprints[column] = np.uint64(0) if is_absent else _fingerprint(text, start, stop, column + 1)


_NULL_TEXT = np.frombuffer(b"null", np.uint8)


@kernel
def _copy_values(text: Array, spans: Array, fingerprints: Tokens, ads: Array, columns: Array, out: Array) -> int:
    """Each with a comma after it. Returns how many bytes that takes, which is all that it does if `out` is empty."""
    size = 0
    for index in range(len(ads)):
        ad, column = ads[index], columns[index]
        value = text[spans[ad, column, 0] : spans[ad, column, 1]] if fingerprints[ad, column] else _NULL_TEXT[:]
        if len(out):
            for at in range(len(value)):
                out[size + at] = value[at]
            out[size + len(value)] = _COMMA
        size += len(value) + 1
    return size
