"""The fields that a model reads, and their values as arrays.

There are three sides. The *viewer* is the user with the context, and is the same for a whole request. The
*ad* changes from one candidate to the next. The *pair* is what a candidate has in one request alone, such as its bid.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, field_validator

from clickprior.arrays import Array, Floats, Tokens, widened
from clickprior.attributes.content import KINDS, as_terms, as_vector
from clickprior.attributes.values import as_number, as_text, as_user_id, as_weights, token
from clickprior.errors import FieldError
from clickprior.memo import Memo

Source = Literal["user", "context", "ad", "pair", "time"]
"""Fields of "time" are worked out from the timestamp, and are never sent."""
Record = Mapping[str, Any]
_REMEMBERED_BYTES = 2 << 20  # for each column


class Group(BaseModel):
    """The attributes of the user, the context, the ad or the pair."""

    model_config = ConfigDict(extra="forbid")
    categories: list[str] = []
    numbers: list[str] = []
    lists: dict[str, str] = {}
    texts: list[str] = []
    vectors: dict[str, NonNegativeInt] = {}  # with their sizes, which are 0 until a log has shown them

    @field_validator("vectors", mode="before")
    @classmethod
    def _sizes_may_be_left_out(cls, vectors: Any) -> Any:
        return dict.fromkeys(map(str, vectors), 0) if isinstance(vectors, list) else vectors

    @cached_property
    def content(self) -> frozenset[str]:
        return frozenset([*self.texts, *self.vectors])

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset([*self.categories, *self.numbers, *self.lists, *self.content])

    @cached_property
    def _names_and_id(self) -> frozenset[str]:
        return self.names | {"id"}

    def unread(self, record: Record, source: str) -> list[str]:
        """The attributes in a record that are not this group's, as `source.name`."""
        if (self.names if source == "context" else self._names_and_id).issuperset(record):
            return []
        return [f"{source}.{name}" for name in record.keys() - self.names if name != "id" or source == "context"]

    def problems(self, record: Record) -> dict[str, str]:
        """Why each value that this group cannot read is wrong. Most values need no look."""
        found = {}
        for name, value in record.items():
            if type(value) is int and name not in self.vectors:
                continue
            try:
                if name in self.numbers:
                    as_number(value)
                elif name in self.vectors:
                    as_vector(value, self.vectors[name])
                elif name in self.texts:
                    if type(value) is not str:
                        as_terms(value)
                elif name in self.lists:
                    if type(value) is not str or value.rstrip()[-1:] in "]})":
                        as_weights(value, self.lists[name])
                elif type(value) is not str and (name == "id" or name in self.categories):
                    as_text(value)
            except ValueError as error:
                found[name] = str(error)
        return found


@dataclass(frozen=True)
class Column:
    source: Source
    name: str
    separator: str = ""
    is_text: bool = False
    size: int = 0  # of a vector

    def __str__(self) -> str:
        return f"{self.source}.{self.name}"

    @property
    def holder(self) -> Source:
        """The object of a request or an event that carries the value."""
        return "ad" if self.source == "pair" else self.source

    @cached_property
    def salt(self) -> int:
        return token(str(self))

    def token(self, value: Any) -> int:
        """A missing user is 0, and is never counted. Anything else that is missing is a value like any other."""
        if type(value) is int:
            return token(str(value), self.salt)
        if self.name == "id" and self.source == "user":
            return token(text, self.salt) if (text := as_user_id(value)) else 0
        return token(as_text(value), self.salt)

    @cached_property
    def word_salt(self) -> int:
        return self.salt & ~KINDS

    def vector(self, value: Any) -> Floats:
        found = as_vector(value, self.size)
        return np.full(self.size, np.nan, np.float32) if found is None else found

    def items(self, value: Any) -> dict[int, float]:
        """Without the salt, a text's terms have the same tokens in any column."""
        if self.is_text:
            terms = as_terms(value).items()
            return {(token(text) & ~KINDS | kind) ^ self.word_salt: weight for (kind, text), weight in terms}
        return {token(item, self.salt): weight for item, weight in as_weights(value, self.separator).items()}


Reader = tuple[Source, str, Callable[[Any], Any]]


class SideValues(NamedTuple):
    """One side of some rows."""

    tokens: Tokens  # [rows, 1 + categories]: the id, which the pair lacks, then the categories
    numbers: Array  # [rows, numbers]: NaN where missing
    items: Tokens  # [rows, lists, longest list]: padded with 0
    weights: Floats  # the same shape as items
    vectors: Floats  # [rows, their sizes together]: NaN where missing


@dataclass(frozen=True)
class Side:
    """The columns of one side, in the order of its arrays."""

    tokens: tuple[Column, ...]
    numbers: tuple[Column, ...] = ()
    lists: tuple[Column, ...] = ()  # with the texts, which are lists of their words and word pairs
    vectors: tuple[Column, ...] = ()

    @classmethod
    def of(cls, groups: Mapping[Source, Group]) -> Side:
        """The first group owns the id, unless it is the pair."""
        first = next(iter(groups))
        ids = [] if first == "pair" else [Column(first, "id")]
        categories = [Column(source, name) for source, group in groups.items() for name in group.categories]
        return cls(
            (*ids, *categories),
            tuple(Column(source, name) for source, group in groups.items() for name in group.numbers),
            tuple(column for source, group in groups.items() for column in _lists_and_texts(source, group)),
            tuple(
                Column(source, n, size=size) for source, group in groups.items() for n, size in group.vectors.items()
            ),
        )

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return *self.tokens, *self.numbers, *self.lists, *self.vectors

    @cached_property
    def has_text(self) -> bool:
        return any(column.is_text for column in self.lists)

    @cached_property
    def vector_sizes(self) -> Array:
        return np.array([column.size for column in self.vectors], np.int64)

    def split_vectors(self, vectors: Floats) -> list[Floats]:
        """One array for each column."""
        return np.split(vectors, np.cumsum(self.vector_sizes), axis=1)[:-1] if self.vectors else []

    def showing(self, values: SideValues, shown: Array) -> SideValues:
        """With every column missing that is not true in `shown` [columns]."""
        return self.chosen(shown[None], values, self.missing)

    def chosen(self, choice: Array, first: SideValues, second: SideValues) -> SideValues:
        """The first's value wherever `choice` [rows, columns] is true, else the second's. One row stands for all."""
        stops = np.cumsum([len(self.tokens), len(self.numbers), len(self.lists)])
        tokens, numbers, lists, vectors = np.split(choice, stops, axis=1)
        longest = max(first.items.shape[2], second.items.shape[2])
        return SideValues(
            np.where(tokens, first.tokens, second.tokens),
            np.where(numbers, first.numbers, second.numbers),
            np.where(lists[:, :, None], widened(first.items, longest), widened(second.items, longest)),
            np.where(lists[:, :, None], widened(first.weights, longest), widened(second.weights, longest)),
            np.where(vectors.repeat(self.vector_sizes, axis=1), first.vectors, second.vectors),
        )

    @cached_property
    def has_id(self) -> bool:
        return any(column.name == "id" for column in self.tokens[:1])

    def missing_in(self, values: SideValues) -> Array:
        """[rows, columns], in the order of `columns`: true where a row has no value, or an empty list."""
        empty_lists = ~values.items.any(axis=2)
        no_vectors = (np.isnan(own[:, :1]) for own in self.split_vectors(values.vectors))
        flags = [values.tokens == self.missing.tokens, np.isnan(values.numbers), empty_lists, *no_vectors]
        return np.concatenate(flags, axis=1)

    @cached_property
    def missing(self) -> SideValues:
        """One row about which nothing is known."""
        return self.read([{"user": {}, "context": {}, "ad": {}}])

    @cached_property
    def _readers(self) -> tuple[list[Reader], ...]:
        return (
            [(column.holder, column.name, column.token) for column in self.tokens],
            [(column.holder, column.name, as_number) for column in self.numbers],
            [(column.holder, column.name, column.items) for column in self.lists],
            [(column.holder, column.name, column.vector) for column in self.vectors],
        )

    @cached_property
    def _quick_readers(self) -> tuple[list[Reader], ...]:
        """Categories and lists have few values, so these remember them. They fail on what cannot be hashed."""
        tokens, numbers, lists, vectors = self._readers
        ids, categories = tokens[: self.has_id], tokens[self.has_id :]
        return [*ids, *_remembering(categories)], numbers, _remembering(lists), vectors

    def read(self, rows: Sequence[Mapping[Source, Record]], *, stored: bool = False) -> SideValues:
        """Rows such as `{"user": {...}, "context": {...}}` as arrays. An error's path starts at the row.

        The pair's values are read from `{"ad": {...}}`, as the ad's are.
        `stored` rows may predate the model that reads them, so a value of theirs that cannot be read is missing.
        """
        tokens, numbers, lists, vectors = (
            _values(rows, quick, plain, stored) for quick, plain in zip(self._quick_readers, self._readers, strict=True)
        )
        items, weights = pad(lists)
        shape = len(rows), len(self.lists), items.shape[1]
        return SideValues(
            np.array(tokens, np.uint64).reshape(len(rows), len(self.tokens)),
            np.array(numbers, np.float64).reshape(len(rows), len(self.numbers)),
            items.reshape(shape),
            weights.reshape(shape),
            np.concatenate(vectors).reshape(len(rows), -1) if vectors else np.empty((len(rows), 0), np.float32),
        )


def _lists_and_texts(source: Source, group: Group) -> list[Column]:
    lists = [Column(source, name, separator) for name, separator in group.lists.items()]
    return lists + [Column(source, name, is_text=True) for name in group.texts]


def _remembering(readers: list[Reader]) -> list[Reader]:
    return [(source, name, Memo(read, _REMEMBERED_BYTES, swelling=30).__getitem__) for source, name, read in readers]


def _values(
    rows: Sequence[Mapping[Source, Record]], quick: list[Reader], plain: list[Reader], stored: bool
) -> list[Any]:
    with suppress(TypeError, ValueError):
        return [read(row[source].get(name)) for row in rows for source, name, read in quick]
    values = []
    for index, row in enumerate(rows):
        for source, name, read in plain:
            try:
                values.append(read(row[source].get(name)))
            except ValueError as error:
                if not stored:
                    raise FieldError(str(error), index, source, name) from None
                values.append(read(None))
    return values


def pad(lists: Sequence[dict[int, float]]) -> tuple[Tokens, Floats]:
    """Weighted lists as two arrays of [lists, longest list]."""
    if not any(lists):
        return np.zeros((len(lists), 1), np.uint64), np.zeros((len(lists), 1), np.float32)
    sizes = np.fromiter(map(len, lists), np.int64, len(lists))
    filled = np.arange(sizes.max(initial=1)) < sizes[:, None]
    items, weights = np.zeros(filled.shape, np.uint64), np.zeros(filled.shape, np.float32)
    items[filled] = np.fromiter(chain.from_iterable(lists), np.uint64)
    weights[filled] = np.fromiter(chain.from_iterable(map(dict.values, lists)), np.float32)
    return items, weights


class Fields(BaseModel):
    user: Group = Group()
    context: Group = Group()
    ad: Group = Group()
    pair: Group = Group()

    @cached_property
    def viewer_side(self) -> Side:
        return Side.of({"user": self.user, "context": self.context})

    @cached_property
    def ad_side(self) -> Side:
        return Side.of({"ad": self.ad})

    @cached_property
    def pair_side(self) -> Side:
        return Side.of({"pair": self.pair})

    @property
    def sides(self) -> tuple[Side, Side, Side]:
        return self.viewer_side, self.ad_side, self.pair_side
