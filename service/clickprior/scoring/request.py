"""A scoring request as a worker holds it."""

import time
from typing import Annotated, Any, Self

import msgspec
from msgspec import Raw
from pydantic import ConfigDict, TypeAdapter, ValidationError

from clickprior.attributes.fields import Record
from clickprior.errors import FieldError
from clickprior.schemas import MAX_ADS, AdOrId, ScoreRequest, first_problem, seconds


class _Unparsed(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """Each as it was sent."""

    ads: Annotated[list[Raw], msgspec.Meta(max_length=MAX_ADS)]
    user: Raw = Raw(b"{}")
    context: Raw = Raw(b"{}")
    timestamp: Raw = Raw(b"null")
    position: Raw = Raw(b"null")
    explore: Raw = Raw(b"false")


_cut = msgspec.json.Decoder(_Unparsed).decode
_AD = TypeAdapter[Any](AdOrId, config=ConfigDict(strict=True, allow_inf_nan=False))


class ScoringRequest(msgspec.Struct, gc=False):
    user: Record
    context: Record
    time: float
    ads: list[Raw]  # each is valid JSON, and no more is known of it
    position: int | None = None
    explore: bool = False

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """From the JSON of a `ScoreRequest`."""
        try:
            unparsed = _cut(body)
            ads, unparsed.ads = unparsed.ads, []
            request = ScoreRequest.parse(msgspec.json.encode(unparsed))
        except msgspec.DecodeError, ValueError, RecursionError:
            ScoreRequest.parse(body)  # says what is wrong, and where
            raise FieldError("must be standard JSON") from None
        at = seconds(request.timestamp, time.time())
        return cls(request.user, request.context, at, ads, request.position, request.explore)

    def ad(self, place: int) -> Record:
        """With its id. This is slow, and is for saying what is wrong with an ad or what it has."""
        try:
            ad = _AD.validate_json(bytes(self.ads[place]))
        except ValidationError as error:
            raise first_problem(error, "ads", place) from None
        return ad if type(ad) is dict else {"id": ad}
