"""What each format gives to `File`."""

from collections.abc import Iterator
from typing import Protocol

import polars as pl

LINE = "\0line"
FRAME_ROWS = 65_536


class Layout(Protocol):
    unit: str  # what LINE counts

    def names(self) -> list[str]:
        """The columns, with the members of a nested object as `parent.member`."""

    def matches(self, name: str) -> list[str]:
        """The columns, and the whole nested objects, whose names are the same as this once both are `plain`."""

    def rows(self, columns: list[str]) -> Iterator[pl.DataFrame]:
        """These columns and LINE, in the file's order."""


def plain(name: str) -> str:
    return name.strip().casefold()
