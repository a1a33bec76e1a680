"""Totals over all traffic and for each version, kept as cells.

Every event adds to them, so a sharded store has a copy in each shard, and readers add the copies up.
"""

from collections.abc import Sequence

import numpy as np

from clickprior.arrays import Array, Tokens
from clickprior.attributes.values import token
from clickprior.counts.cells import CELL, HALF_LIVES_SECONDS
from clickprior.counts.records import Records
from clickprior.schemas import Outcomes, Shadowing
from clickprior.store import names
from clickprior.store.base import Append, Store
from clickprior.store.names import SHARDS

_COUNTED, _LOSS, _SHADOW, _DIFFERENCE = range(1, 5)  # the cells of a tally's record
_HOUR = HALF_LIVES_SECONDS.index(3600.0)


def tally_of(version: str) -> int:
    """The name of the copy in shard 0."""
    return token(version, 1) // SHARDS * SHARDS


TOTAL = token("total", 2) // SHARDS * SHARDS


def copies(tally: int, store: Store) -> list[int]:
    return [tally + shard for shard in range(SHARDS if store.sharded else 1)]


def added_up(stored: Sequence[bytes | None]) -> dict[int, Array]:
    records, name = Records(), np.ones(1, np.uint64)
    records.load(name, [b"".join(filter(None, stored))])
    return {int(cell["name"]): cell for cell in records.cells(name)[0]}


def total_of(stored: Sequence[bytes | None]) -> Array:
    """The one cell of all traffic."""
    return np.array([added_up(stored).get(_COUNTED, np.zeros((), CELL))], CELL)


async def read_total(store: Store) -> Array:
    return total_of(await _read_copies(store, TOTAL))


async def _read_copies(store: Store, tally: int) -> list[bytes | None]:
    await store.read([names.METADATA])  # finds out whether the store is sharded
    return await store.read(names.records(copies(tally, store)))


def as_total(cells: Array) -> Array:
    return _relabelled(cells, _COUNTED, cells["expected"][:, 0])


def for_events(cells: Array, shards: Tokens, tallies: Tokens, scores: Array) -> tuple[Tokens, Array]:
    """What events add to the total, and to the tally of the version that scored them, if that is not 0."""
    scored = tallies != 0
    own, shown, score = cells[scored], cells["impressions"][scored, 0], scores[scored].clip(1e-7, 1 - 1e-7)
    # An impression is charged as a non-click, and its click pays the difference.
    loss = np.where(shown > 0, -np.log1p(-score), np.log1p(-score) - np.log(score))
    added = [as_total(cells), _relabelled(own, _COUNTED, shown * score), _relabelled(own, _LOSS, loss)]
    records = [np.uint64(TOTAL) + shards, *[tallies[scored] + shards[scored]] * 2]
    return np.concatenate(records), np.concatenate(added, dtype=CELL, casting="no")


def _relabelled(cells: Array, name: int, expected: Array) -> Array:
    cells = cells.copy()
    cells["name"], cells["kind"], cells["expected"] = name, 0, expected[:, None]
    return cells


async def add_shadowing(store: Store, version: str, sums: Array, now: float) -> None:
    """`sums`: the number of ads, the served scores, the shadow's scores and their absolute differences."""
    cells = np.zeros(2, CELL)
    cells["name"], cells["first"], cells["last"], cells["impressions"] = [_SHADOW, _DIFFERENCE], now, now, sums[0]
    cells["clicks"], cells["expected"] = sums[1], sums[2:, None]
    (name,) = names.records([tally_of(version)])
    seen = (await store.read([name]))[0] or b""
    merged = b"".join(cell.tobytes() for cell in added_up([seen, cells.tobytes()]).values())
    await store.commit([], [Append(name, cells.tobytes(), seen, merged)])


async def report(store: Store, version: str) -> tuple[Outcomes | None, Shadowing | None]:
    cells = added_up(await _read_copies(store, tally_of(version)))
    outcomes = shadowing = None
    if (cell := cells.get(_COUNTED)) is not None:
        clicks, predicted = cell["clicks"], cell["expected"]
        outcomes = Outcomes(
            impressions=cell["impressions"][0],
            clicks=clicks[0],
            predicted_clicks=predicted[0],
            log_loss=cells[_LOSS]["expected"][0] / max(cell["impressions"][0], 1),
            calibration=predicted[0] / clicks[0] if clicks[0] else None,
            recent_calibration=predicted[_HOUR] / clicks[_HOUR] if clicks[_HOUR] > 1e-6 else None,
        )
    if (cell := cells.get(_SHADOW)) is not None:
        ads = cell["impressions"][0]
        shadowing = Shadowing(
            ads=ads,
            mean_served_score=cell["clicks"][0] / ads,
            mean_shadow_score=cell["expected"][0] / ads,
            mean_difference=cells[_DIFFERENCE]["expected"][0] / ads,
        )
    return outcomes, shadowing
