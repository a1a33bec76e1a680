"""A request's body in slices. A worker takes a large one a slice at a time, and serves other requests in between.

Nothing is decoded until its size is known to be within the limits.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, NoReturn, Self

import msgspec
from msgspec import Raw
from pydantic import ValidationError

from clickprior.errors import FieldError
from clickprior.jit import kernel
from clickprior.schemas import MAX_ADS, MAX_ATTRIBUTES, MAX_RECORD_BYTES, Request, first_problem

SLICE_BYTES, SLICE_RECORDS = 32 << 10, 250
UNDECODABLE = (msgspec.DecodeError, ValueError, RecursionError)
_SURELY_WITHIN_BYTES = 4 * MAX_ATTRIBUTES
_MOST_PIECES = 5 * MAX_ADS
"""A body with fewer is cut up, so that its refusal can say which limit it breaks."""
_QUOTE, _BACKSLASH, _COMMA, _OPEN_ARRAY, _CLOSE_ARRAY, _OPEN_OBJECT, _CLOSE_OBJECT = b'"\\,[]{}'
_members = msgspec.json.Decoder(dict[str, Raw]).decode


def cut[Outline](body: bytes, decoder: msgspec.json.Decoder[Outline], kind: type[Request]) -> Outline:
    """`decoder` finds the parts of a request of this kind, and leaves them `Raw`."""
    if len(body) > _MOST_PIECES and count_pieces(body) > _MOST_PIECES:
        raise FieldError(f"may list {MAX_ADS:,} ads, users or events, with {MAX_ATTRIBUTES:,} attributes to an object")
    try:
        return decoder.decode(body)
    except UNDECODABLE as error:
        _refuse(body, kind, error)


def _refuse(body: bytes, kind: type[Request], error: Exception) -> NoReturn:
    """Pydantic says best what is wrong, but it reads everything first."""
    if len(body) > SLICE_BYTES:
        raise FieldError(f"must be standard JSON with the documented keys: {str(error)[:200]}") from None
    validated(kind, body)
    raise FieldError("must be standard JSON") from None


def validated[Kind: Request](kind: type[Kind], body: bytes) -> Kind:
    try:
        return kind.parse(body)
    except ValidationError as invalid:
        raise first_problem(invalid) from None


def check_list(records: Sequence[Raw], name: str) -> None:
    if len(records) > MAX_ADS:
        raise FieldError(f"must have at most {MAX_ADS:,} items", name)


def check_records(records: Sequence[Raw], name: str, first: int = 0) -> None:
    """`first` is the place of the first one in the list of that name."""
    if max(map(len, records), default=0) > _SURELY_WITHIN_BYTES:
        for place, record in enumerate(records, first):
            check_record(record, name, place)


def check_record(record: Raw, *where: str | int) -> None:
    if len(record) <= _SURELY_WITHIN_BYTES:
        return
    if len(record) > MAX_RECORD_BYTES:
        raise FieldError(f"must have at most {MAX_RECORD_BYTES:,} bytes", *where)
    members = {}
    with suppress(*UNDECODABLE):  # then it is no object, which validation will find
        members = _members(record)
    if len(members) > MAX_ATTRIBUTES:
        raise FieldError(f"must have at most {MAX_ATTRIBUTES:,} attributes", *where)
    if where[0] == "events" and len(where) == 2:
        for party in members.keys() & {"user", "context", "ad"}:
            check_record(members[party], *where, party)


def slices(records: Sequence[Raw], most_records: int = SLICE_RECORDS) -> Iterator[slice]:
    """One that is larger than a slice is alone in its own."""
    start = size = 0
    for place, record in enumerate(records):
        if place > start and (size + len(record) > SLICE_BYTES or place - start == most_records):
            yield slice(start, place)
            start, size = place, 0
        size += len(record)
    if records:
        yield slice(start, len(records))


class Slice(NamedTuple):
    first: int  # the place of its first record in the request
    records: list[Any]


class Listing:
    """The events, ads or users of a request. Going through it validates them, and so may raise `FieldError`."""

    def __init__(self, parts: Iterable[Slice]) -> None:
        self._parts = parts

    @classmethod
    def of(cls, records: list[Any]) -> Self:
        """Of records that are valid already."""
        return cls(Slice(at, records[at : at + SLICE_RECORDS]) for at in range(0, len(records), SLICE_RECORDS))

    @classmethod
    def parse(cls, kind: type[Request], body: bytes) -> Self:
        (name,) = kind.model_fields
        records = getattr(cut(body, _list_decoder(name), kind), name)
        check_list(records, name)
        return cls(_validated_slice(kind, name, records[own], own.start) for own in slices(records))

    async def __aiter__(self) -> AsyncIterator[Slice]:
        for part in self._parts:
            yield part
            await asyncio.sleep(0)


@cache
def _list_decoder(name: str) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(msgspec.defstruct("Listed", [(name, list[Raw])], forbid_unknown_fields=True))


def _validated_slice(kind: type[Request], name: str, records: list[Raw], first: int) -> Slice:
    check_records(records, name, first)
    try:
        return Slice(first, getattr(validated(kind, b'{"%b":[%b]}' % (name.encode(), b",".join(records))), name))
    except FieldError as error:
        match error.where:
            case (_, int(place), *within):
                raise FieldError(error.problem, name, first + place, *within) from None
        raise


@kernel
def count_pieces(body: bytes) -> int:
    """About how many members the body and its members have. It need not be valid."""
    pieces = depth = at = 0
    in_text = False
    while at < len(body):
        byte = body[at]
        if in_text:
            in_text = byte != _QUOTE
            at += byte == _BACKSLASH
        elif byte == _QUOTE:
            in_text = True
        elif byte == _COMMA:
            pieces += depth <= 2
        else:
            depth += (byte == _OPEN_ARRAY) + (byte == _OPEN_OBJECT) - (byte == _CLOSE_ARRAY) - (byte == _CLOSE_OBJECT)
        at += 1
    return pieces
