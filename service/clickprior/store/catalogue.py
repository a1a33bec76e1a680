"""Catalogue entries as they are stored: one byte that says who wrote the entry, then its JSON."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from msgspec import json

from clickprior.store import names
from clickprior.store.base import ANYTHING, CompareAndSet

PUT, BACKFILLED = b"P", b"B"


def writes(ads: Iterable[Mapping[str, Any]], writer: bytes) -> list[CompareAndSet]:
    """Each ad's id is text. Of two with one id, the later wins."""
    latest = {ad["id"]: ad for ad in ads}
    return [CompareAndSet(names.ad(ad_id), ANYTHING, writer + json.encode(ad)) for ad_id, ad in latest.items()]


@lru_cache(20_000)
def attributes(stored: bytes | None) -> Mapping[str, Any]:
    found: Mapping[str, Any] = json.decode(stored[1:]) if stored else {}
    return found


def merged(stored: Mapping[str, Any], inline: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes sent inline win. Null or empty text is no attribute, as an empty cell in a log is none."""
    return {**stored, **{name: value for name, value in inline.items() if value not in (None, "") or name == "id"}}
