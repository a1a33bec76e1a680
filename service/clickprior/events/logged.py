"""Events as the log holds them: flat, so that a fold can parse them with one fixed schema."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.json import Encoder

_encode = Encoder(order="deterministic").encode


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


def as_object(attributes: Mapping[str, Any]) -> str:
    return _encode(attributes).decode()


def without_id(party: Mapping[str, Any]) -> str:
    attributes = dict(party)
    attributes.pop("id", None)
    return _encode(attributes).decode()
