"""Impressions as arrays: what every source of them is read into."""

from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats, Tokens
from clickprior.attributes.fields import SideValues

POSITIONS = 64
"""Later positions share the last term, and so does a row with no position."""


class Rows(NamedTuple):
    time: Array
    click_time: Array  # `time` where it is not known, and infinite where there was no click
    label: Floats
    weight: Array  # how many impressions the row stands for
    position: Array
    number: Array  # its place among the rows as they were read, which sorting fills in
    owed: Tokens  # in a backfill: a bit for each of the store's keys that has yet to count it
    viewer: SideValues
    ad: SideValues


def identities(rows: Rows) -> Tokens:
    """A 64-bit name for each row's time, user and ad."""
    mixed: Tokens = (rows.time * 1000).round().astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed += rows.viewer.tokens[:, 0] + rows.ad.tokens[:, 0]
    return (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
