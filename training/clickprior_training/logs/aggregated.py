"""Rows that count impressions and clicks. Each is read as two weighted rows: its clicks, and its other impressions."""

from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, take
from clickprior_training.logs import columns
from clickprior_training.logs.files import Frame
from clickprior_training.logs.rows import Rows


class Outcomes(NamedTuple):
    """One entry for each outcome that a file's row has."""

    row: Array  # of the frame
    clicked: Array
    impressions: Array


def outcomes(frame: Frame, clicks_name: str, impressions_name: str) -> Outcomes:
    """A row without impressions stays, as a non-click that weighs nothing. Empty clicks are none."""
    clicks, shown = np.nan_to_num(columns.numbers(frame, clicks_name)), columns.numbers(frame, impressions_name)
    for name, counts in ((clicks_name, clicks), (impressions_name, shown)):
        is_count = (counts >= 0) & (counts < 1e12) & (counts == np.floor(counts))
        frame.refuse_any(name, ~is_count, "is not a count. Use a whole number from 0 up.")
    problem = f"is more than the row's {impressions_name!r}. Count the impressions that were clicked."
    frame.refuse_any(clicks_name, clicks > shown, problem)
    present = np.stack([clicks > 0, (shown > clicks) | (shown == 0)], axis=1)
    row, outcome = np.nonzero(present)
    return Outcomes(row, outcome == 0, np.stack([clicks, shown - clicks], axis=1)[present])


def pooled(rows: Rows) -> tuple[Array, Rows]:
    """The two outcomes of a row as one again, whose label is its click rate, and the places of the rows that stay.

    The loss is the same. But apart, the two land in different batches, and pull the weights far to and fro.
    """
    alike = (rows.label[:-1] == 1) & (rows.label[1:] == 0)
    for column in (rows.time, rows.position, *rows.viewer, *rows.ad, *rows.pair):
        own, following = column[:-1], column[1:]
        same = (own == following) | (own != own) & (following != following)
        alike &= same.all(axis=tuple(range(1, column.ndim)))
    weight = rows.weight + np.append(alike * rows.weight[1:], 0)
    label = np.where(np.append(alike, False), rows.weight / np.maximum(weight, 1e-12), rows.label)
    kept = np.flatnonzero(~np.append(False, alike))
    return kept, take(rows._replace(label=label.astype(np.float32), weight=weight), kept)
