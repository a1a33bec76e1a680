"""Totals over all traffic and for each version.

Every event adds to them, so a sharded store has a copy in each shard, and readers add the copies up. They
are laid out as cells, so that they decay and merge as cells do, but each kind has its own names for the sums.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Tokens
from clickprior.attributes.values import token
from clickprior.counts.cells import CELL, HOUR, IDLE_SECONDS
from clickprior.counts.counting import Events
from clickprior.counts.packing import pack
from clickprior.counts.records import Records
from clickprior.schemas import Outcomes, Shadowing
from clickprior.store import names
from clickprior.store.base import Append, Store
from clickprior.store.metadata import read_metadata
from clickprior.store.names import SHARDS


class Kind(NamedTuple):
    """One cell of a record of totals."""

    name: int
    dtype: np.dtype[np.void]

    @classmethod
    def of(cls, name: int, **renamed: str) -> Kind:
        return cls(name, np.dtype([(renamed.get(field, field), *layout) for field, *layout in CELL.descr]))

    def like(self, cells: Array) -> Array:
        """A copy of some cells, as this kind."""
        copy = cells.copy()
        copy["name"], copy["kind"] = self.name, 0
        return copy.view(self.dtype)

    def among(self, cells: Array) -> Array | None:
        found = cells[cells["name"] == self.name].view(self.dtype)
        return found[0] if len(found) else None


TRAFFIC = Kind.of(1)
_SCORED = Kind.of(1, expected="predicted_clicks")
_LOSS = Kind.of(2, expected="log_loss")
_SHADOW = Kind.of(3, impressions="ads", clicks="served_scores", expected="shadow_scores")
_DIFFERENCE = Kind.of(4, expected="differences")

TOTAL = token("total", 2) // SHARDS * SHARDS
"""The name of the record of all traffic. Like a version's, it is that of the copy in shard 0."""


def version_record(version: str) -> int:
    """It has 32 bits, since each impression's state holds them."""
    return (token(version, 1) >> 32 or 1) * SHARDS


def copies(record: int, store: Store) -> list[int]:
    return [record + shard for shard in range(SHARDS if store.sharded else 1)]


def _added_up(stored: Sequence[bytes | None]) -> Array:
    records, name = Records(), np.ones(1, np.uint64)
    records.load(name, [b"".join(filter(None, stored))])
    header = records.headers_of(name)[0]
    return records.arrays.pool[header["start"] : header["start"] + header["size"]]


def as_record(cells: Array) -> bytes:
    return pack(cells.view(CELL), np.array([len(cells)]))[0]


def total_of(stored: Sequence[bytes | None]) -> Array:
    """The one cell of all traffic."""
    cells = _added_up(stored)
    return cells if len(cells) else np.zeros(1, CELL)


async def read_total(store: Store) -> Array:
    return total_of(await _read_copies(store, TOTAL))


async def _read_copies(store: Store, record: int) -> list[bytes | None]:
    metadata = await read_metadata(store)
    return await store.read(metadata.names.records(copies(record, store))) if metadata else []


def for_events(events: Events, traffic: Array, shards: Tokens, versions: Tokens, scores: Array) -> tuple[Tokens, Array]:
    """What events add to the total, and to the record of the version that scored them, if that is not 0."""
    if not versions.any():
        return np.uint64(TOTAL) + shards, TRAFFIC.like(traffic).view(CELL)
    version_copies, cells = for_versions(events, np.where(versions != 0, versions + shards, 0), scores)
    records = np.concatenate([np.uint64(TOTAL) + shards, version_copies])
    return records, np.concatenate([TRAFFIC.like(traffic), cells], dtype=CELL, casting="no")


def for_versions(events: Events, records: Tokens, scores: Array) -> tuple[Tokens, Array]:
    """What events add to their versions' records. One whose record is 0 adds nothing."""
    has_score = records != 0
    cells = np.zeros(np.count_nonzero(has_score), CELL)
    cells["first"] = cells["last"] = events.time[has_score]
    cells["impressions"], cells["clicks"] = events.impressions[has_score, None], events.clicks[has_score, None]
    scored, loss = _SCORED.like(cells), _LOSS.like(cells)
    shown, score = scored["impressions"][:, :1], scores[has_score, None].clip(1e-7, 1 - 1e-7)
    scored["predicted_clicks"] = shown * score
    # An impression is charged as a non-click, and its click pays the difference.
    loss["log_loss"] = np.where(shown > 0, -np.log1p(-score), np.log1p(-score) - np.log(score))
    added = np.concatenate([scored.view(CELL), loss.view(CELL)], dtype=CELL, casting="no")
    return np.tile(records[has_score], 2), added


async def add_shadowing(store: Store, version: str, served: Array, shadow: Array, now: float) -> None:
    """Add up the scores that the same ads got from the version that answered and from the shadow."""
    blank = np.zeros(1, CELL)
    blank["first"] = blank["last"] = now
    sums, difference = _SHADOW.like(blank), _DIFFERENCE.like(blank)
    sums["ads"], sums["served_scores"], sums["shadow_scores"] = len(served), served.sum(), shadow.sum()
    difference["differences"] = np.abs(shadow - served).sum()
    added = as_record(sums) + as_record(difference)
    name = names.shadowing(version)
    seen = (await store.read([name]))[0] or b""
    await store.commit([], [Append(name, added, seen, as_record(_added_up([seen, added])), int(IDLE_SECONDS))])


async def report(store: Store, version: str) -> tuple[Outcomes | None, Shadowing | None]:
    stored = await _read_copies(store, version_record(version)) + await store.read([names.shadowing(version)])
    cells = _added_up(stored)
    return _outcomes(_SCORED.among(cells), _LOSS.among(cells)), _shadowing(
        _SHADOW.among(cells), _DIFFERENCE.among(cells)
    )


def _outcomes(scored: Array | None, loss: Array | None) -> Outcomes | None:
    if scored is None or loss is None:
        return None
    impressions, clicks, predicted = scored["impressions"], scored["clicks"], scored["predicted_clicks"]
    return Outcomes(
        impressions=impressions[0],
        clicks=clicks[0],
        predicted_clicks=predicted[0],
        log_loss=loss["log_loss"][0] / max(impressions[0], 1),
        calibration=predicted[0] / clicks[0] if clicks[0] else None,
        recent_calibration=predicted[HOUR] / clicks[HOUR] if clicks[HOUR] > 1e-6 else None,
    )


def _shadowing(sums: Array | None, difference: Array | None) -> Shadowing | None:
    if sums is None or difference is None:
        return None
    ads = sums["ads"][0]
    return Shadowing(
        ads=ads,
        mean_served_score=sums["served_scores"][0] / ads,
        mean_shadow_score=sums["shadow_scores"][0] / ads,
        mean_difference=difference["differences"][0] / ads,
    )
