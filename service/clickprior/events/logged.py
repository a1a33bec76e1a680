"""Events as the log holds them: flat, so that a fold can parse them with one fixed schema."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.json import Encoder

from clickprior.attributes.values import as_user_id
from clickprior.schemas import Event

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
    user_id: str | None
    ad_id: str | None
    user: str  # these three are JSON objects without the id
    context: str
    ad: str
    position: int | None
    score: float | None
    model_version: str | None


def as_logged(event: Event, received: float, closes: float, sure: bool) -> Logged:
    """An impression's ad and user have been completed from the catalogue."""
    common = event["type"], event["id"], float(event["timestamp"]), received, closes, sure
    if event["type"] == "click":
        return Logged(*common)
    return LoggedImpression(
        *common,
        user_id=as_user_id(event["user"].get("id")) or None,
        ad_id=event["ad"]["id"] or None,
        user=_without_id(event["user"]),
        context=_encode(event.get("context", {})).decode(),
        ad=_without_id(event["ad"]),
        position=event.get("position"),
        score=event.get("score"),
        model_version=event.get("model_version"),
    )


def _without_id(party: Mapping[str, Any]) -> str:
    attributes = dict(party)
    attributes.pop("id", None)
    return _encode(attributes).decode()
