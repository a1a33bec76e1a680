"""The entries of ads and users in a store.

One is three lines of JSON: the current attributes, which are all that scoring parses; their datings; and the day
on which it was written.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from msgspec import Struct, json

from clickprior.attributes.values import as_text
from clickprior.counts.cells import IDLE_SECONDS
from clickprior.errors import Unavailable
from clickprior.store import names
from clickprior.store.base import ANYTHING, CompareAndSet, Store
from clickprior.store.entries import Dating, Entry, Fact, merge

RENEW_DAYS = 30
"""The entry of an ad or a user that has impressions is written again after this long, so that it does not expire."""
_DAY_SECONDS = 86_400
_TTL_SECONDS = int(IDLE_SECONDS) + RENEW_DAYS * _DAY_SECONDS
_ATTEMPTS = 50


class Kind(NamedTuple):
    source: Literal["ad", "user"]
    topic: Literal["ads", "users"]  # in the event log, and in a request
    name: Callable[[str], bytes]  # in the store, of an id
    ttl_seconds: int


ADS = Kind("ad", "ads", names.ad, _TTL_SECONDS)
USERS = Kind("user", "users", names.user, _TTL_SECONDS)


class _Datings(Struct, array_like=True):
    replaced_at: float | None
    current: list[tuple[Dating, list[str]]]  # with the names of the attributes that have it
    superseded: list[Fact]


_decode_datings = json.Decoder(_Datings).decode


def encode(entry: Entry, now: float) -> bytes:
    current, dated = entry.current(), defaultdict(list)
    for name, fact in current.items():
        dated[fact.dating].append(name)
    superseded = [fact for fact in entry.facts if fact is not current[fact.name]]
    values = {name: fact.value for name, fact in current.items()}
    datings = _Datings(entry.replaced_at, list(dated.items()), superseded)
    return b"%b\n%b\n%d" % (json.encode(values), json.encode(datings), now // _DAY_SECONDS)


def decode(stored: bytes | None) -> Entry:
    if not stored:
        return Entry()
    values, datings = parse_attributes(stored), _decode_datings(stored.split(b"\n")[1])
    current = [Fact(name, values[name], dating) for dating, dated in datings.current for name in dated]
    return merge(Entry(tuple(current), datings.replaced_at), Entry(tuple(datings.superseded)))


def parse_attributes(stored: bytes | None) -> Mapping[str, Any]:
    """With the id. Empty if there is no entry, or it has been deleted."""
    found: Mapping[str, Any] = json.decode(stored[: stored.index(b"\n")]) if stored else {}
    return found


def attributes_json(entries: Iterable[bytes | None]) -> bytes:
    """An object for each, with commas between them."""
    return b",".join([stored[: stored.index(b"\n")] if stored else b"{}" for stored in entries])


def is_listed(stored: bytes | None) -> bool:
    return stored is not None and not stored.startswith(b"{}")


def is_bare(ad: Mapping[str, Any], wanted: Collection[str]) -> bool:
    """Whether it has an id, and relies on the catalogue for all of some wanted attributes."""
    return bool(wanted) and all(ad.get(name) in (None, "") for name in wanted) and bool(as_text(ad.get("id")))


def merged(stored: Mapping[str, Any], inline: Mapping[str, Any], never: Collection[str] = ()) -> dict[str, Any]:
    """Attributes sent inline win. Null or empty text is no attribute, as an empty cell in a log is none.

    Those in `never` are not taken from the stored ones.
    """
    if never:
        stored = {name: value for name, value in stored.items() if name not in never}
    return {**stored, **{name: value for name, value in inline.items() if value not in (None, "") or name == "id"}}


def renewals(entries: Mapping[str, bytes | None], now: float, kind: Kind = USERS) -> list[CompareAndSet]:
    """The writes that keep these stored entries, by their ids, from expiring. Most need none."""
    today, writes = now // _DAY_SECONDS, []
    for own_id, stored in entries.items():
        if stored:
            content, _, written_on = stored.rpartition(b"\n")
            if today - int(written_on) >= RENEW_DAYS:
                writes.append(CompareAndSet(kind.name(own_id), stored, b"%b\n%d" % (content, today), kind.ttl_seconds))
    return writes


async def add(store: Store, kind: Kind, entries: Mapping[str, Entry], now: float) -> int:
    """Merge these, by their ids, into the stored ones. Returns how many had their attributes changed."""
    left, changed = {kind.name(own_id): entry for own_id, entry in entries.items()}, 0
    for _ in range(_ATTEMPTS):
        writes, changing = [], set()
        for name, stored in zip(left, await store.read(list(left)), strict=True):
            before = decode(stored)
            after = merge(before, left[name])
            if stored is None or substance(after) != substance(before):
                writes.append(CompareAndSet(name, stored or b"", encode(after, now), kind.ttl_seconds))
                is_change = after.attributes() != before.attributes() if stored else after.facts
                if is_change:
                    changing.add(name)
        revisions = _new_revisions(writes) if kind is ADS else []
        lost = left.keys() & await store.commit([*writes, *revisions]) if writes else set()
        changed += len(changing - lost)
        if not lost:
            return changed
        left = {name: left[name] for name in lost}
    raise Unavailable(f"Other writers keep changing the same {kind.topic}.")


def _new_revisions(writes: Iterable[CompareAndSet]) -> list[CompareAndSet]:
    """They tell the workers which shards' ads to read again."""
    shards, revision = {names.shard_number(write.name) for write in writes}, secrets.token_bytes(8)
    return [CompareAndSet(names.CATALOGUE_REVISIONS[shard], ANYTHING, revision) for shard in shards]


def substance(entry: Entry) -> object:
    """Reading the same values again is no reason to write them."""
    return entry.replaced_at, [(fact.name, fact.value, fact.dating._replace(read_at=0.0)) for fact in entry.facts]


def log_record(kind: Kind, own_id: str, put: Mapping[str, Any], time: float) -> dict[str, Any]:
    """A PUT as the event log holds it, or a DELETE if nothing is put."""
    return {"received": time, kind.source: put} if put else {"received": time, "deleted": own_id}


def from_log_record(kind: Kind, record: Mapping[str, Any]) -> tuple[str, Entry]:
    put = record.get(kind.source, {})
    return put["id"] if put else record["deleted"], Entry.put(put, record["received"])
