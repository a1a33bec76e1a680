"""Impressions as arrays: what every source of them is read into."""

from typing import NamedTuple

from clickprior.core.arrays import Array, Floats
from clickprior.core.fields import Attributes

POSITIONS = 64
"""Later positions share the last term, and so does a row with no position."""


class Rows(NamedTuple):
    time: Array
    click_time: Array  # equal to `time` where it is not known
    label: Floats
    weight: Array  # how many impressions the row stands for
    position: Array
    number: Array  # its place among the rows as they were read
    counted: Array  # how many of the store's keys have counted it live
    viewer: Attributes
    ad: Attributes
