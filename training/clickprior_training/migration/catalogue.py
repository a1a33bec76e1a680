"""Catalogue entries of format 1: b"P" if the ad was put or b"B" if it was backfilled, then its JSON."""

from msgspec import json

from clickprior.store.entries import Dating, Entry, Fact


def as_entry(stored: bytes, now: float) -> Entry:
    """Format 1 has no times. What was put counts as put now, since no log that exists was allowed to overwrite it.

    What was backfilled counts as older than any log.
    """
    attributes = json.decode(stored[1:])
    if stored.startswith(b"P"):
        return Entry.put(attributes, now)
    return Entry(tuple(Fact(name, value, Dating(0.0, assumed=True)) for name, value in attributes.items()))
