"""A log exported from the ad server may repeat the event log. Each impression must count once."""

from collections.abc import Iterable, Iterator

import numpy as np

from clickprior.arrays import Array, Tokens, take
from clickprior.features.vocabulary import Vocabulary
from clickprior_training.logs.rows import Rows, identities
from clickprior_training.logs.sorted_log import RUN_ROWS, SortedLog


def without(chunks: Iterable[Rows], logged: SortedLog) -> Iterator[Rows]:
    """For each logged impression, leave out one row with its second, user and ad.

    Where times are coarse, many rows look alike, and one with the same outcome goes if there is any.
    """
    if not logged.size:
        yield from chunks
        return
    parts = [(_names(rows), _clicked(rows)) for rows in logged.chunks(0, logged.size, RUN_ROWS)]
    names, clicked = map(np.concatenate, zip(*parts, strict=True))
    names, places = np.unique(names, return_inverse=True)
    index = Vocabulary.of(names, np.arange(1, len(names) + 1))
    unmatched = np.bincount(2 * (places + 1) + clicked, minlength=2 * len(names) + 2).reshape(-1, 2)  # by outcome
    waiting = []
    for rows in chunks:
        places = index.rows(_names(rows))
        kept = ~_match(unmatched.ravel(), 2 * places + _clicked(rows))
        doubtful = unmatched[places].any(axis=1)
        waiting.append(take(rows, kept & doubtful))
        yield from _if_any(take(rows, kept & ~doubtful))
    unmatched = unmatched.sum(axis=1)
    for rows in waiting:
        yield from _if_any(take(rows, ~_match(unmatched, index.rows(_names(rows)))))


def _names(rows: Rows) -> Tokens:
    """By the second, since an export often drops the fraction."""
    return identities(rows._replace(time=np.floor(rows.time.round(3))))


def _clicked(rows: Rows) -> Array:
    clicked: Array = np.isfinite(rows.click_time)
    return clicked


def _match(unmatched: Array, places: Array) -> Array:
    """Which rows are among the first `unmatched[place]` with their place. Those are taken off."""
    order = np.argsort(places, kind="stable")
    earlier = np.empty_like(order)
    earlier[order] = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    matched: Array = earlier < unmatched[places]
    np.subtract.at(unmatched, places[matched], 1)
    return matched


def _if_any(rows: Rows) -> list[Rows]:
    return [rows] if len(rows.time) else []
