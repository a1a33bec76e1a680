"""The keys that could be counted, and what each would cost a service."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from clickprior.counts.cells import CELL
from clickprior.counts.keys import Key
from clickprior.counts.records import KEPT_PER_KEY

PER_REQUEST, PER_CANDIDATE, SHARED_CROSS = 1, 2, 4
"""Points of serving cost. A key with an ad column is read for each candidate. If it also has a category of the user or
the context, its cells are neither in the user's record nor the same for each request, so it takes more store reads."""
MOST_VIEWER_VALUES = 100
"""With more values than this on the viewer's side, a shared cross would seldom be in a worker's cache."""
CROSSED_CATEGORIES = 10
"""Only so many categories are crossed with each other. All are crossed with the ids."""


class Cost(NamedTuple):
    points: int
    user_bytes: int  # the most that it adds to one user's record

    def less(self, other: Cost) -> Cost:
        return Cost(self.points - other.points, self.user_bytes - other.user_bytes)

    def covers(self, other: Cost) -> bool:
        return min(self.less(other)) >= 0


def candidates(ids: Sequence[str], categories: Sequence[str], values: Mapping[str, int]) -> dict[Key, Cost]:
    """`categories` come strongest first, and `values` has the number of different values in each."""
    keys = (tuple(sorted(columns)) for columns in _columns(ids, categories))
    return {key: _cost(key, values) for key in keys if _can_be_cached(key, values)}


def _columns(ids: Sequence[str], categories: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for category in categories:
        yield (category,)
        yield from ((own, category) for own in ids if _source(own) != _source(category))
    yield from combinations(categories[:CROSSED_CATEGORIES], 2)


def _source(column: str) -> str:
    return column.partition(".")[0]


def _is_shared_cross(key: Key) -> bool:
    return "user.id" not in key and {_source(column) == "ad" for column in key} == {True, False}


def _can_be_cached(key: Key, values: Mapping[str, int]) -> bool:
    viewer_values = (values[column] for column in key if _source(column) != "ad")
    return not _is_shared_cross(key) or max(viewer_values) <= MOST_VIEWER_VALUES


def _cost(key: Key, values: Mapping[str, int]) -> Cost:
    if _is_shared_cross(key):
        return Cost(SHARED_CROSS, 0)
    points = PER_CANDIDATE if "ad" in map(_source, key) else PER_REQUEST
    if "user.id" not in key:
        return Cost(points, 0)
    (category,) = set(key) - {"user.id"}
    return Cost(points, CELL.itemsize * min(values[category], KEPT_PER_KEY))
