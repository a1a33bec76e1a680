"""A scoring request as a worker holds it."""

import time
from collections.abc import Iterator
from typing import Any, Self

import msgspec
from msgspec import Raw
from pydantic import ConfigDict, TypeAdapter, ValidationError

from clickprior import bodies
from clickprior.attributes.fields import Record
from clickprior.errors import FieldError
from clickprior.schemas import EARLIEST_SECONDS, AdOrId, ScoreRequest, first_problem, seconds

BATCH_ADS = 1600
"""A larger batch costs less for each request, but its first request waits for its last."""


class _Unparsed(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """Each as it was sent."""

    ads: list[Raw]
    user: Raw = Raw(b"{}")
    context: Raw = Raw(b"{}")
    timestamp: Raw = Raw(b"null")
    position: Raw = Raw(b"null")
    explore: Raw = Raw(b"false")


_DECODER = msgspec.json.Decoder(_Unparsed)
_AD = TypeAdapter[Any](AdOrId, config=ConfigDict(strict=True, allow_inf_nan=False))


class ScoringRequest(msgspec.Struct, gc=False):
    user: Record
    context: Record
    time: float
    ads: list[Raw]  # each is valid JSON, and no more is known of it
    position: int | None
    explore: bool
    size_bytes: int
    first: int = 0  # the place of its first ad, if it is a part of a larger request

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """From the JSON of a `ScoreRequest`."""
        unparsed = bodies.cut(body, _DECODER, ScoreRequest)
        ads, unparsed.ads = unparsed.ads, []
        bodies.check_list(ads, "ads")
        for name in unparsed.__struct_fields__[1:]:
            bodies.check_record(getattr(unparsed, name), name)
        request = bodies.validated(ScoreRequest, msgspec.json.encode(unparsed))
        if (at := seconds(request.timestamp, time.time())) < EARLIEST_SECONDS:
            raise FieldError("must be after 1 January 1970; leave it out to mean now", "timestamp")
        return cls(request.user, request.context, at, ads, request.position, request.explore, len(body))

    @property
    def is_large(self) -> bool:
        return self.size_bytes > bodies.SLICE_BYTES or len(self.ads) > BATCH_ADS

    def parts(self) -> Iterator[Self]:
        """Each is checked against the limits as it is drawn."""
        for own in bodies.slices(self.ads, BATCH_ADS) if self.is_large else [slice(0, None)]:
            bodies.check_records(ads := self.ads[own], "ads", own.start)
            yield msgspec.structs.replace(self, ads=ads, first=own.start)

    def ad(self, place: int) -> Record:
        """With its id. This is slow, and is for saying what is wrong with an ad or what it has."""
        try:
            ad = _AD.validate_json(bytes(self.ads[place]))
        except ValidationError as error:
            raise first_problem(error, "ads", self.first + place) from None
        return ad if type(ad) is dict else {"id": ad}
