"""Impressions as arrays: what every source of them is read into."""

from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats
from clickprior.attributes.fields import SideValues

POSITIONS = 64
NO_POSITION = POSITIONS - 1
"""The position of a row that has none. Slots after the one before it read as that one."""


class Rows(NamedTuple):
    time: Array
    click_time: Array  # `time` where it is not known, and infinite where there was no click
    label: Floats
    weight: Array  # how many impressions the row stands for
    position: Array
    number: Array  # its place among the rows as they were read, which sorting fills in
    viewer: SideValues
    ad: SideValues
    pair: SideValues

    @property
    def sides(self) -> tuple[SideValues, SideValues, SideValues]:
        return self.viewer, self.ad, self.pair

    @property
    def slots(self) -> Array:
        """The positions as a model takes them, with -1 for none."""
        return np.where(self.position == NO_POSITION, -1, self.position)


def as_positions(numbers: Array) -> Array:
    """From numbers that are NaN where a row has no position."""
    return np.where(np.isnan(numbers), NO_POSITION, numbers.clip(0, NO_POSITION - 1)).astype(np.int8)
