"""Count keys, and the 64-bit name of the cell that each row falls in.

A cell's name is the sum of its key's token and its values' tokens. So it depends on no model and no
column order, and the viewer's and the ad's hashes, which add up to it, can be worked out apart.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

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


def kind_token(key: Key) -> int:
    return token("\0".join(key))


def describe(key: Key) -> str:
    return " × ".join(key)


def sides_for(keys: Iterable[Key]) -> tuple[Side, Side]:
    """The viewer's and the ad's side with only the columns that these keys read."""
    names = dict.fromkeys(name for key in [*ALWAYS, *keys] for name in key)
    columns = [Column(cast(Source, source), name) for source, name in (name.split(".", 1) for name in names)]
    return Side(tuple(c for c in columns if c.source != "ad")), Side(tuple(c for c in columns if c.source == "ad"))


class _Columns(NamedTuple):
    uses: Array  # [keys, columns of one side]
    unread: Tokens  # [columns]: the token that has no cell to read

    @classmethod
    def of(cls, side: Side, keys: Sequence[Key], reads_missing: bool) -> _Columns:
        uses = np.array([[str(column) in key for column in side.tokens] for key in keys])
        return cls(uses, np.array([0 if reads_missing else column.token(None) for column in side.tokens], np.uint64))


class Keys:
    """Count keys, bound to the columns of the two sides."""

    def __init__(self, keys: Sequence[Key], viewer: Side, ad: Side, *, reads_missing: bool = False) -> None:
        """Unless it `reads_missing`, a value that is missing has no cell to read: strangers would share it."""
        self.names = list(keys)
        self._viewer, self._ad = (_Columns.of(side, keys, reads_missing) for side in (viewer, ad))
        self._kinds = np.array([kind_token(key) for key in keys], np.uint64)
        self.table = np.zeros(len(keys), KEY)
        self.table["kind"], self.table["by_ad"] = self._kinds, self._ad.uses.any(axis=1)
        self.table["personal"] = ["user.id" in key for key in keys]
        self.is_shared = ~self.table["personal"]
        self.table["expires"] = ["user.id" in key or len(key) > 1 for key in keys]

    def viewer_hashes(self, tokens: Tokens) -> Tokens:
        """[rows, keys], for reading: 0 where there is no cell."""
        return self._hashes(tokens, self._viewer.uses, self._viewer.unread)

    def ad_hashes(self, tokens: Tokens) -> Tokens:
        return self._hashes(tokens, self._ad.uses, self._ad.unread)

    def _hashes(self, tokens: Tokens, uses: Array, absent: Tokens) -> Tokens:
        hashes = np.empty((len(tokens), len(uses)), np.uint64)
        _sum_tokens(np.ascontiguousarray(tokens), uses, absent, self._kinds, hashes)
        return hashes

    def cells(self, viewer_tokens: Tokens, ad_tokens: Tokens) -> Tokens:
        """[rows, keys], to count in. A row without a user has cell 0 for the personal keys, which is never counted."""
        viewer, ad = (
            self._hashes(tokens, side.uses, np.zeros_like(side.unread))
            for tokens, side in ((viewer_tokens, self._viewer), (ad_tokens, self._ad))
        )
        return _joined(viewer, ad)

    def cells_to_read(self, viewer_tokens: Tokens, ad_tokens: Tokens) -> Tokens:
        return _joined(self.viewer_hashes(viewer_tokens), self.ad_hashes(ad_tokens))

    def records(self, user: Tokens, cells: Tokens) -> Tokens:
        """The name of the record that each cell is kept in."""
        return np.where(self.table["personal"], user[:, None], cells)


def _joined(viewer_hashes: Tokens, ad_hashes: Tokens) -> Tokens:
    return np.where((viewer_hashes != 0) & (ad_hashes != 0), viewer_hashes + ad_hashes, np.uint64(0))


@step
def kind_of(key: Any) -> Any:
    """The `kind` of a key's cells."""
    return key.kind | EXPIRES if key.expires else key.kind & ~EXPIRES


@kernel
def _sum_tokens(tokens: Tokens, uses: Array, absent: Tokens, kinds: Tokens, hashes: Tokens) -> None:
    for row in range(len(tokens)):
        for key in range(len(uses)):
            total, present = kinds[key], True
            for column in range(uses.shape[1]):
                if uses[key, column]:
                    total += tokens[row, column]
                    present &= tokens[row, column] != absent[column]
            hashes[row, key] = total if present else np.uint64(0)
