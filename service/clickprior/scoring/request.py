"""A scoring request as a worker holds it.

A worker sees the same ads again and again. So each is known by the hash of its JSON, and is parsed and
validated only when that hash is new.
"""

import time
from collections.abc import Iterator
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from msgspec import Raw
from pydantic import ConfigDict, TypeAdapter, ValidationError
from xxhash import xxh3_64_intdigest

from clickprior.arrays import Tokens
from clickprior.attributes.fields import Record
from clickprior.errors import FieldError
from clickprior.schemas import MAX_ADS, AdOrId, ScoreRequest, first_problem, seconds


class _Parts(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """Each as it was sent."""

    ads: Annotated[list[Raw], msgspec.Meta(max_length=MAX_ADS)]
    user: Raw = Raw(b"{}")
    context: Raw = Raw(b"{}")
    timestamp: Raw = Raw(b"null")


_cut = msgspec.json.Decoder(_Parts).decode
_AD = TypeAdapter[Any](AdOrId, config=ConfigDict(strict=True, allow_inf_nan=False))


class ScoringRequest(msgspec.Struct, gc=False):
    user: Record
    context: Record
    time: float
    ads: Tokens
    body: bytes

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """From the JSON of a `ScoreRequest`."""
        try:
            parts = _cut(body)
            ads, parts.ads = parts.ads, []
            request = ScoreRequest.parse(msgspec.json.encode(parts))
        except (msgspec.DecodeError, ValueError, RecursionError):
            ScoreRequest.parse(body)  # says what is wrong, and where
            raise FieldError("must be standard JSON") from None
        hashes = np.fromiter(map(xxh3_64_intdigest, ads), np.uint64, len(ads))
        return cls(request.user, request.context, seconds(request.timestamp, time.time()), hashes, body)

    def read_ads(self, places: list[int]) -> Iterator[tuple[Any, int]]:
        """These ads, validated, each with the size of its JSON."""
        ads = _cut(self.body).ads
        for place in places:
            try:
                yield _AD.validate_json(bytes(ads[place])), len(ads[place])
            except ValidationError as error:
                raise first_problem(error, "ads", place) from None
