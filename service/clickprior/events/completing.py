"""Completing an impression from the catalogue, except for texts and vectors, which a retraining reads from there."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, filterfalse
from typing import Any, NamedTuple, Self

from msgspec import json

from clickprior.attributes.fields import Group, Record, Side
from clickprior.events.logged import without_ids
from clickprior.memo import Memo
from clickprior.store import catalogue

FEWEST_FLOATS, FEWEST_CHARACTERS = 8, 80
"""An attribute that nothing reads yet is taken for a vector, or for prose, from these lengths up."""
UNREAD_BYTES = 4096
"""Of the attributes that nothing reads yet, the smallest are copied into an impression, up to this in all."""
LISTED_BYTES = 64 << 20
_LIST_OR_URL = re.compile(r"[|^\[{\x01\x02]|://|^Mozilla/")


class Copying(NamedTuple):
    """Which of an ad's or a user's stored attributes go into its impressions."""

    content: frozenset[str] = frozenset()  # read as texts or vectors
    plain: frozenset[str] = frozenset()  # read in any other way, which wins

    @classmethod
    def of(cls, groups: Iterable[Group]) -> Self:
        """From one group of each version in use."""
        named = [(name, name in group.content) for group in groups for name in group.names]
        return cls(
            frozenset(name for name, is_content in named if is_content),
            frozenset(name for name, is_content in named if not is_content),
        )

    def counting(self, side: Side) -> Self:
        """A store may count by a column that no version reads."""
        return self._replace(plain=self.plain | {column.name for column in side.tokens})

    def copied(self, stored: bytes | None) -> Record:
        attributes = catalogue.parse_attributes(stored)
        if self.plain.issuperset(attributes):
            return attributes
        unread = [name for name, value in attributes.items() if not self._is_known(name) and not _seems_content(value)]
        if stored and len(stored) > UNREAD_BYTES:
            unread = _smallest(attributes, unread)
        kept = {"id", *self.plain, *unread}
        return {name: value for name, value in attributes.items() if name in kept}

    def _is_known(self, name: str) -> bool:
        return name in self.plain or name in self.content


class Completer:
    """An impression's ad and its user as scoring sees them, but for the catalogue's texts and vectors."""

    def __init__(self, of_ads: Copying, of_users: Copying, pair_names: frozenset[str]) -> None:
        self._of_ads, self._of_users, self._pair_names = of_ads, of_users, pair_names
        self._listed = Memo(self._read_ad, LISTED_BYTES, swelling=10)  # ads come again and again

    def users(self, sent: Iterable[Record], entries: Iterable[bytes | None]) -> list[Record]:
        copied = self._of_users.copied
        return [_merged(copied(stored), user) if stored else user for user, stored in zip(sent, entries, strict=True)]

    def ad(self, sent: Record, stored: bytes | None) -> tuple[Record, str]:
        """With its text for the log."""
        listed = self._listed[stored]
        if len(sent) == 1 and listed[0].get("id") == sent["id"]:
            return listed
        ad = _merged(listed[0], sent)
        return ad, without_ids([ad])[0]

    def _read_ad(self, stored: bytes | None) -> tuple[Record, str]:
        ad = catalogue.merged(self._of_ads.copied(stored), {}, never=self._pair_names)
        return ad, without_ids([ad])[0]


completer_for = lru_cache(1)(Completer)


def _smallest(attributes: Record, names: list[str]) -> list[str]:
    sizes = sorted((len(name) + len(json.encode(attributes[name])), name) for name in names)
    totals = accumulate(size for size, _ in sizes)
    return [name for (_, name), total in zip(sizes, totals, strict=True) if total <= UNREAD_BYTES]


def _merged(stored: Record, sent: Record) -> Record:
    """Most have no missing value, and so need no look at each."""
    falsy = list(filterfalse(None, sent.values()))
    return catalogue.merged(stored, sent) if None in falsy or "" in falsy else {**stored, **sent}


def _seems_content(value: Any) -> bool:
    """In doubt it is not: a category that was left out of the rows could never be counted or learnt."""
    if type(value) is list:
        return len(value) >= FEWEST_FLOATS and any(type(item) is float and item % 1 for item in value)
    if type(value) is not str or len(value) < FEWEST_CHARACTERS or _LIST_OR_URL.search(value):
        return False
    words = value.count(" ") if value.isascii() else len(value) // 6
    return words > 4 * (1 + value.count(",") + value.count(";")) and sum(map(str.isalpha, value)) > len(value) / 2
