"""Columns that a config gives to the ad or the user, though they change from one of its rows to the next."""

import logging

import numpy as np

from clickprior.arrays import Array
from clickprior.attributes.fields import Side, SideValues
from clickprior_training.config import Config
from clickprior_training.logs.rows import Rows

logger = logging.getLogger("clickprior")
FEWEST_REPEATS = 50
CHANGING_SHARE = 0.25
"""Of the changes that shuffled values would have. An attribute that is edited now and then has far fewer."""
_BETTER_SECTIONS = {"ad": "[pair]", "user": "[context]"}


def warn_of_changing_columns(config: Config, rows: Rows) -> None:
    """`rows` are consecutive, and in time order."""
    fields = config.fields
    for side, values in ((fields.viewer_side, rows.viewer), (fields.ad_side, rows.ad)):
        missing = side.missing_in(values)
        for index, (column, own) in enumerate(zip(side.columns, _comparable(side, values), strict=True)):
            known = ~missing[:, 0] & ~missing[:, index]
            if column.source in _BETTER_SECTIONS and _changes(values.tokens[known, 0], own[known]):
                logger.warning(
                    "[%s] %r changes from row to row for the same %s, so no stored value can stand for it. "
                    "Move it to %s, and send it with each request.",
                    column.source,
                    column.name,
                    column.source,
                    _BETTER_SECTIONS[column.source],
                )


def _comparable(side: Side, values: SideValues) -> list[Array]:
    """One number a row for each of a side's columns."""
    vectors = (own.sum(axis=1) for own in side.split_vectors(values.vectors))
    return [*values.tokens.T, *values.numbers.T, *values.items.sum(axis=2).T, *vectors]


def _changes(ids: Array, values: Array) -> bool:
    order = np.argsort(ids, kind="stable")
    ids, values = ids[order], values[order]
    again = ids[1:] == ids[:-1]
    if again.sum() < FEWEST_REPEATS:
        return False
    shares = np.unique(values, return_counts=True)[1] / len(values)
    changed = (values[1:] != values[:-1])[again]
    return bool(changed.mean() > CHANGING_SHARE * (1 - shares @ shares))
