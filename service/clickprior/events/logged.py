"""Events as the log holds them: flat, so that a fold can parse them with one fixed schema."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.json import Encoder

_lines = Encoder(order="deterministic").encode_lines


class Logged(Struct, gc=False):
    """A click has no more than this."""

    type: str
    id: str
    timestamp: float
    received: float
    closes: float  # until then, the id means one impression
    sure: bool  # the store that admitted it was current, so its memory of ids can be trusted


class LoggedImpression(Logged, gc=False):
    """Its ad and its user have been completed from the catalogue."""

    user_id: str | None
    ad_id: str | None
    user: str  # these three are JSON objects without the id
    context: str
    ad: str
    position: int | None
    score: float | None
    model_version: str | None


def as_objects(records: Sequence[Mapping[str, Any]]) -> list[str]:
    return _lines(records).decode().split("\n")[:-1]


def without_ids(parties: Iterable[Mapping[str, Any]]) -> list[str]:
    records = list(map(dict, parties))
    for record in records:
        record.pop("id", None)
    return as_objects(records)
