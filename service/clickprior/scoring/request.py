"""A scoring request as a worker holds it."""

import time
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Raw
from pydantic import ConfigDict, TypeAdapter, ValidationError
from xxhash import xxh3_64_intdigest

from clickprior.attributes.fields import Record
from clickprior.errors import FieldError
from clickprior.schemas import MAX_ADS, AdOrId, Context, ScoreRequest, first_problem, seconds


class _Unparsed(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """Each as it was sent."""

    ads: Annotated[list[Raw], msgspec.Meta(max_length=MAX_ADS)]
    user: Raw = Raw(b"{}")
    context: Raw = Raw(b"{}")
    timestamp: Raw = Raw(b"null")
    position: Raw = Raw(b"null")
    explore: Raw = Raw(b"false")


class _Ads(msgspec.Struct, gc=False):
    ads: list[Any]


_decode_ads = msgspec.json.Decoder(_Ads).decode
_cut = msgspec.json.Decoder(_Unparsed).decode
_STRICT = ConfigDict(strict=True, allow_inf_nan=False)
_AD = TypeAdapter[Any](AdOrId, config=_STRICT)
_PAIRS = TypeAdapter[Any](list[Context], config=_STRICT)


class Candidate(NamedTuple):
    attributes: Record  # with the id
    size_bytes: int


class Candidates:
    """A request's ads. A worker sees the same ones again and again, so it validates only those whose hash is new."""

    __slots__ = "_body", "hashes"

    def __init__(self, ads: Sequence[Raw | bytes], body: bytes) -> None:
        self.hashes = np.fromiter(map(xxh3_64_intdigest, ads), np.uint64, len(ads))
        self._body = body

    def __len__(self) -> int:
        return len(self.hashes)

    def read(self, places: list[int]) -> Iterator[Candidate]:
        ads = _cut(self._body).ads
        for place in places:
            try:
                ad = _AD.validate_json(bytes(ads[place]))
            except ValidationError as error:
                raise first_problem(error, "ads", place) from None
            yield Candidate(ad if type(ad) is dict else {"id": ad}, len(ads[place]))

    def split(self, pair_names: Collection[str]) -> "Split":
        try:
            ads = _decode_ads(self._body).ads
            pairs = [
                {name: ad.pop(name) for name in pair_names if name in ad} if type(ad) is dict else {} for ad in ads
            ]
            _PAIRS.validate_python(pairs)
        except (msgspec.DecodeError, ValueError, RecursionError):
            list(self.read(list(range(len(self)))))  # says what is wrong, and where
            raise FieldError("must be standard JSON", "ads") from None
        rest = list(map(msgspec.json.encode, ads))
        return Split(Candidates(rest, b'{"ads":[%b]}' % b",".join(rest)), pairs)


class Split(NamedTuple):
    ads: Candidates  # without their pair values
    pairs: Sequence[Record]  # those values, for each ad


class ScoringRequest(msgspec.Struct, gc=False):
    user: Record
    context: Record
    time: float
    ads: Candidates
    position: int | None = None
    explore: bool = False

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """From the JSON of a `ScoreRequest`."""
        try:
            unparsed = _cut(body)
            ads, unparsed.ads = unparsed.ads, []
            request = ScoreRequest.parse(msgspec.json.encode(unparsed))
        except (msgspec.DecodeError, ValueError, RecursionError):
            ScoreRequest.parse(body)  # says what is wrong, and where
            raise FieldError("must be standard JSON") from None
        at = seconds(request.timestamp, time.time())
        return cls(request.user, request.context, at, Candidates(ads, body), request.position, request.explore)
