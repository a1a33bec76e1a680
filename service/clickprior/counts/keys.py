"""Count keys, and the 64-bit name of the cell that each row falls in.

A cell's name is the sum of its key's token and its values' tokens. So it depends on no model and no
column order, and the viewer's and the ad's hashes, which add up to it, can be worked out apart.
"""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from clickprior.arrays import Array, Tokens
from clickprior.attributes.fields import Column, Side, Source
from clickprior.attributes.values import token
from clickprior.counts.cells import EXPIRES
from clickprior.jit import kernel, step

Key = tuple[str, ...]
"""Sorted column names, such as `("ad.campaign", "user.id")`."""

USER, AD, HISTORY = 0, 1, 2
ALWAYS: tuple[Key, ...] = (("user.id",), ("ad.id",), ("ad.id", "user.id"))
"""Counted whatever the config says, at these positions. The cells of the last are the user's history."""

KEY = np.dtype([("kind", "u8"), ("personal", "?"), ("expires", "?"), ("by_ad", "?")], align=True)
"""Personal cells are kept together, in their user's record. Those and crosses expire when idle."""


def with_builtins(keys: Iterable[Sequence[str]]) -> list[Key]:
    return list(dict.fromkeys([*ALWAYS, *(tuple(sorted(key)) for key in keys)]))


def describe(key: Key) -> str:
    return " × ".join(key)


def sides_for(keys: Iterable[Key]) -> tuple[Side, Side]:
    """The viewer's and the ad's side with only the columns that these keys read."""
    names = dict.fromkeys(name for key in [*ALWAYS, *keys] for name in key)
    columns = [Column(cast(Source, source), name) for source, name in (name.split(".", 1) for name in names)]
    return Side(tuple(c for c in columns if c.source != "ad")), Side(tuple(c for c in columns if c.source == "ad"))


class Keys:
    """Count keys, bound to the columns of the two sides."""

    def __init__(self, keys: Sequence[Key], viewer: Side, ad: Side) -> None:
        self.names = list(keys)
        self._viewer, self._ad = (
            np.array([[str(column) in key for column in side.tokens] for key in keys]) for side in (viewer, ad)
        )
        self._kinds = np.array([token("\0".join(key)) for key in keys], np.uint64)
        self.table = np.zeros(len(keys), KEY)
        self.table["kind"], self.table["by_ad"] = self._kinds, self._ad.any(axis=1)
        self.table["personal"] = ["user.id" in key for key in keys]
        self.table["expires"] = ["user.id" in key or len(key) > 1 for key in keys]

    def viewer_hashes(self, tokens: Tokens) -> Tokens:
        return self._hashes(tokens, self._viewer)

    def ad_hashes(self, tokens: Tokens) -> Tokens:
        return self._hashes(tokens, self._ad)

    def _hashes(self, tokens: Tokens, uses: Array) -> Tokens:
        hashes = np.empty((len(tokens), len(uses)), np.uint64)
        _sum_tokens(np.ascontiguousarray(tokens), uses, self._kinds, hashes)
        return hashes

    def cells(self, viewer_tokens: Tokens, ad_tokens: Tokens) -> Tokens:
        """[rows, keys]. A row without the id that a key needs has cell 0, which is never counted."""
        viewer, ad = self.viewer_hashes(viewer_tokens), self.ad_hashes(ad_tokens)
        return np.where((viewer != 0) & (ad != 0), viewer + ad, np.uint64(0))

    def records(self, user: Tokens, cells: Tokens) -> Tokens:
        """The name of the record that each cell is kept in."""
        return np.where(self.table["personal"], user[:, None], cells)


@step
def kind_of(key: Any) -> Any:
    """The `kind` of a key's cells."""
    return key.kind | EXPIRES if key.expires else key.kind & ~EXPIRES


@kernel
def _sum_tokens(tokens: Tokens, uses: Array, kinds: Tokens, hashes: Tokens) -> None:
    for row in range(len(tokens)):
        for key in range(len(uses)):
            total = kinds[key]
            for column in range(uses.shape[1]):
                if uses[key, column]:
                    total += tokens[row, column]
            hashes[row, key] = np.uint64(0) if uses[key, 0] and tokens[row, 0] == 0 else total
