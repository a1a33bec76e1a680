"""What the catalogue knows of one ad or user, and how two such entries become one.

An entry is a set of dated facts, and the time at which it was last replaced whole. The id is a fact like any
other, so an entry without facts is a tombstone.

>>> old, new = Entry.put({"id": "a1", "topic": "3"}, 10.0), Entry(facts=(Fact("price", 5, Dating(20.0)),))
>>> merge(new, old).attributes()
{'id': 'a1', 'topic': '3', 'price': 5}
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from msgspec import json


class Dating(NamedTuple):
    """Of two values, that with the greater dating wins."""

    time: float
    read_at: float = 0.0  # by a backfill, so that a file which is corrected and loaded again takes effect
    assumed: bool = False  # no row has this time, as for a side table's value. It yields to any PUT or DELETE


class Fact(NamedTuple):
    name: str
    value: Any
    dating: Dating

    def rank(self) -> tuple[Dating, bytes]:
        """The value settles a tie, so that the order of merging never does."""
        return self.dating, json.encode(self.value)


class Entry(NamedTuple):
    facts: tuple[Fact, ...] = ()
    replaced_at: float | None = None

    @classmethod
    def put(cls, attributes: Mapping[str, Any], time: float) -> Self:
        """These attributes and no others, as of this time. With none, it is a deletion."""
        return cls(tuple(Fact(name, value, Dating(time)) for name, value in attributes.items()), time)

    @property
    def newest_time(self) -> float:
        return max([self.replaced_at or 0.0, *(fact.dating.time for fact in self.facts)])

    def current(self) -> dict[str, Fact]:
        """The newest fact of each name."""
        return {fact.name: fact for fact in sorted(self.facts, key=lambda fact: fact.dating)}

    def attributes(self) -> dict[str, Any]:
        return {name: fact.value for name, fact in self.current().items()}


def merge(one: Entry, other: Entry) -> Entry:
    """Commutative, associative and idempotent: entries may be folded in any order, any number of times.

    A name keeps its newest assumed fact beside its newest dated one, since a replacement may yet remove only one.
    """
    replaced_at = max((entry.replaced_at for entry in (one, other) if entry.replaced_at is not None), default=None)
    newest: dict[tuple[str, bool], Fact] = {}
    for fact in (*one.facts, *other.facts):
        if replaced_at is not None and (fact.dating.assumed or fact.dating.time < replaced_at):
            continue
        place = fact.name, fact.dating.assumed
        if place not in newest or fact.rank() > newest[place].rank():
            newest[place] = fact
    return Entry(tuple(newest[place] for place in sorted(newest)), replaced_at)
