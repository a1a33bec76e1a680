"""From ads' columns to the values of a side. A category or a list is decoded once, then known by its fingerprint."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from msgspec import DecodeError, Raw, json
from pydantic import ConfigDict, TypeAdapter

from clickprior.arrays import Array, Floats, Tokens, reserved
from clickprior.attributes.content import MAX_TERMS
from clickprior.attributes.fields import Column, Side, SideValues, pad
from clickprior.attributes.values import MAX_ITEMS, as_number, as_text, tokens_of
from clickprior.schemas import MAX_ADS, Id, Value
from clickprior.scoring.ad_json import AdColumns
from clickprior.scoring.slots import Slots

KEPT_CATEGORIES = 250_000
_STRICT = ConfigDict(strict=True, allow_inf_nan=False)
_IDS = TypeAdapter[list[Any]](list[Id | None], config=_STRICT)
_VALUES = TypeAdapter[list[Any]](list[Value | None], config=_STRICT)
_decode_numbers = json.Decoder(list[float | None]).decode
_cut = json.Decoder(list[Raw]).decode


class Unreadable(Exception):
    """Some value of the ad at this place is wrong."""

    def __init__(self, place: int) -> None:
        self.place = place


def read_ids(found: AdColumns, ads: Array) -> list[str]:
    return _Selection(found, ads, stored=False).read(0, as_text, _IDS)


class _Selection:
    """Some ads. Those that are `stored` may predate the model, so a value of theirs that it cannot read is missing."""

    def __init__(self, found: AdColumns, ads: Array, stored: bool) -> None:
        self.found, self.ads, self.stored = found, ads, stored

    def read(self, column: int, meaning: Callable[[Any], Any], allowed: TypeAdapter[list[Any]] = _VALUES) -> list[Any]:
        array = self.found.column(self.ads, column)
        with suppress(ValueError, DecodeError):
            return list(map(meaning, self._decode(array, allowed)))
        values = []
        for place, raw in zip(self.ads.tolist(), _cut(array), strict=True):
            try:
                values.append(meaning(*self._decode(b"[%b]" % raw, allowed)))
            except ValueError, DecodeError:
                if not self.stored:
                    raise Unreadable(place) from None
                values.append(meaning(None))
        return values

    def _decode(self, array: bytes, allowed: TypeAdapter[list[Any]]) -> Any:
        return json.decode(array) if self.stored else allowed.validate_json(array)

    def numbers(self, column: int) -> Sequence[float | None]:
        try:
            return _decode_numbers(self.found.column(self.ads, column))
        except DecodeError:
            return self.read(column, as_number)


class _Memory:
    """What the values of some adjacent columns mean, a row for each. Row 0 is for an absent value."""

    def __init__(self, columns: Sequence[Column], first: int, capacity: int) -> None:
        self.columns, self._first = columns, first
        self._slots = Slots(1 + max(capacity, MAX_ADS * len(columns)))
        self._slots.filled[0] = True

    @contextmanager
    def rows(self, selection: _Selection) -> Iterator[Array]:
        """[ads, columns]."""
        fingerprints = selection.found.fingerprints[selection.ads, self._first : self._first + len(self.columns)]
        rows = self._slots.claim(fingerprints + (fingerprints != 0) * np.uint64(selection.stored))
        try:
            if not (filled := self._slots.filled[rows]).all():
                for index in np.flatnonzero(~filled.all(axis=0)).tolist():
                    self._learn(selection, index, rows[:, index], np.flatnonzero(~filled[:, index]))
            yield rows
        finally:
            self._slots.release(rows)

    def _learn(self, selection: _Selection, index: int, rows: Array, new: Array) -> None:
        new_rows, firsts = np.unique(rows[new], return_index=True)
        own = _Selection(selection.found, selection.ads[new[firsts]], selection.stored)
        self.fill(new_rows, own, self.columns[index], self._first + index)
        self._slots.filled[new_rows] = True

    def fill(self, rows: Array, selection: _Selection, column: Column, number: int) -> None:
        raise NotImplementedError


class _Categories(_Memory):
    def __init__(self, columns: Sequence[Column], first: int) -> None:
        super().__init__(columns, first, KEPT_CATEGORIES if columns else 0)
        self._tokens = reserved(np.uint64, self._slots.capacity)
        self._missing = np.array([column.token(None) for column in columns], np.uint64)

    def fill(self, rows: Array, selection: _Selection, column: Column, number: int) -> None:
        self._tokens[rows] = np.array(selection.read(number, column.token), np.uint64)

    def read(self, selection: _Selection) -> Tokens:
        with self.rows(selection) as rows:
            return np.where(rows, self._tokens[rows], self._missing)


class _Lists(_Memory):
    def __init__(self, columns: Sequence[Column], first: int) -> None:
        super().__init__(columns, first, 3 * MAX_ADS * len(columns))
        shape = self._slots.capacity, MAX_TERMS if any(column.is_text for column in columns) else MAX_ITEMS
        self._items, self._weights = reserved(np.uint64, *shape), reserved(np.float32, *shape)
        self._sizes = np.zeros(self._slots.capacity, np.int64)

    def fill(self, rows: Array, selection: _Selection, column: Column, number: int) -> None:
        lists = selection.read(number, column.items)
        items, weights = pad(lists)
        self._items[rows], self._weights[rows], self._sizes[rows] = 0, 0, list(map(len, lists))
        self._items[rows, : items.shape[1]], self._weights[rows, : items.shape[1]] = items, weights

    def read(self, selection: _Selection) -> tuple[Tokens, Floats]:
        with self.rows(selection) as rows:
            longest = self._sizes[rows].max(initial=1)
            return self._items[rows, :longest], self._weights[rows, :longest]


class SideReader:
    """Gives what `Side.read` would. The side's columns begin at column `first` of those that were scanned for."""

    def __init__(self, side: Side, first: int) -> None:
        self._side, self.columns = side, slice(first, first + len(side.columns))
        self._first_number = first + len(side.tokens)
        self._first_vector = self._first_number + len(side.numbers) + len(side.lists)
        self._categories = _Categories(side.tokens[side.has_id :], first + side.has_id)
        self._lists = _Lists(side.lists, self._first_number + len(side.numbers))

    def read(self, found: AdColumns, ads: Array, ids: Sequence[str] = (), *, stored: bool = False) -> SideValues:
        """Without `ids`, the tokens of a side's ids are 0. Raises `Unreadable`."""
        side, selection = self._side, _Selection(found, ads, stored)
        tokens = np.zeros((len(ads), len(side.tokens)), np.uint64)
        if ids:
            tokens[:, 0] = tokens_of(ids, side.tokens[0].salt)
        if self._categories.columns:
            tokens[:, side.has_id :] = self._categories.read(selection)
        numbers = np.empty((len(ads), len(side.numbers)))
        for index in range(len(side.numbers)):
            numbers[:, index] = selection.numbers(self._first_number + index)
        if side.lists:
            items, weights = self._lists.read(selection)
        else:
            items, weights = np.empty((len(ads), 0, 1), np.uint64), np.empty((len(ads), 0, 1), np.float32)
        vectors = [selection.read(self._first_vector + n, column.vector) for n, column in enumerate(side.vectors)]
        return SideValues(tokens, numbers, items, weights, np.hstack(vectors) if vectors else weights[:, :, 0][:, :0])
