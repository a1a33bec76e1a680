"""Catalogue entries of format 1: b"P" if the ad was put or b"B" if it was backfilled, then its JSON."""

import time

from msgspec import json

from clickprior.store import catalogue
from clickprior.store.entries import Dating, Entry, Fact

_PUT, _BACKFILLED = b"P", b"B"


def upgraded(stored: bytes, now: float | None = None) -> bytes:
    """The entry in the present layout. One that has it already is returned as it is.

    Format 1 has no times. What was put counts as put now, since no log that exists was allowed to overwrite it.
    What was backfilled counts as older than any log.
    """
    writer = stored[:1]
    if writer not in (_PUT, _BACKFILLED):
        return stored
    now = time.time() if now is None else now
    attributes = json.decode(stored[1:])
    if writer == _PUT:
        return catalogue.encode(Entry.put(attributes, now), now)
    facts = tuple(Fact(name, value, Dating(0.0, assumed=True)) for name, value in attributes.items())
    return catalogue.encode(Entry(facts), now)
