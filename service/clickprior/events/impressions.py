"""Impressions as their states hold them: all that counting needs, in few bytes.

One is its time, its score and its version, and then in MessagePack its value in each column that some key reads.
A value is its text or its number where that is short, and else its token.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec import msgpack

from clickprior.arrays import Array, Tokens
from clickprior.attributes.fields import Column, Record
from clickprior.attributes.values import as_text, as_user_id, token
from clickprior.counts.keys import USER, Key, Keys, sides_for
from clickprior.memo import Memo
from clickprior.store.names import SHARDS

_MOST_CHARACTERS = 8
_LEAST_TOKEN = 10**_MOST_CHARACTERS
_HEAD = np.dtype([("time", "<f8"), ("score", "<f4"), ("version", "<u4")])
_ARRAY_32 = b"\xdd"  # MessagePack's
_encode = msgpack.Encoder().encode
_REMEMBERED_BYTES = 4 << 20  # for each column


class Impressions(NamedTuple):
    time: Array
    score: Array
    version: Tokens  # names the totals of the version that scored it, or is 0
    cells: Tokens  # [impressions, keys]


class Packer:
    def __init__(self, keys: Sequence[Key]) -> None:
        self.viewer_side, self.ad_side = sides_for(keys)
        self.keys = Keys(keys, self.viewer_side, self.ad_side)
        self._columns = [*self.viewer_side.tokens, *self.ad_side.tokens]
        self._shorteners = [partial(_shortened, column.salt, _text_reader(column)) for column in self._columns]
        self._remembering = [
            shorten if str(column) == "user.id" else Memo(shorten, _REMEMBERED_BYTES).__getitem__
            for column, shorten in zip(self._columns, self._shorteners, strict=True)
        ]

    def pack(
        self, times: list[float], scores: Array, versions: Tokens, parties: Mapping[str, Sequence[Record]]
    ) -> list[bytes]:
        """`parties` has each impression's "user", "context" and "ad". A value that cannot be read is missing."""
        heads = np.zeros(len(times), _HEAD)
        heads["time"], heads["score"], heads["version"] = times, scores, versions // SHARDS
        columns = []
        for column, quick, plain in zip(self._columns, self._remembering, self._shorteners, strict=True):
            name = column.name
            values = [record.get(name) for record in parties[column.holder]]
            try:
                columns.append(list(map(quick, values)))
            except TypeError:  # a list cannot be remembered
                columns.append(list(map(plain, values)))
        rows = zip(heads.view(f"V{_HEAD.itemsize}").tolist(), map(_encode, zip(*columns, strict=True)), strict=True)
        start = len(_encode([0] * len(columns))) - len(columns)  # after the array's length
        return [head + values[start:] for head, values in rows]

    def unpack(self, packed: Sequence[bytes]) -> Impressions:
        size, width = _HEAD.itemsize, len(self._columns)
        heads = np.frombuffer(b"".join([each[:size] for each in packed]), _HEAD)
        flat = msgpack.decode(b"".join([_ARRAY_32, (len(packed) * width).to_bytes(4), *[p[size:] for p in packed]]))
        values = [flat[column::width] for column in range(width)]
        tokens = np.array(list(map(_tokens, self._columns, values, strict=True)), np.uint64).T
        if "" in values[USER]:
            tokens[[user == "" for user in values[USER]], USER] = 0
        viewer_columns = len(self.viewer_side.tokens)
        return Impressions(
            heads["time"].copy(),
            heads["score"].astype(np.float64),
            heads["version"] * np.uint64(SHARDS),
            self.keys.cells(tokens[:, :viewer_columns], tokens[:, viewer_columns:]),
        )


def _text_reader(column: Column) -> Callable[[Any], str]:
    return as_user_id if str(column) == "user.id" else as_text


def _shortened(salt: int, read: Callable[[Any], str], value: Any) -> str | int:
    try:
        text = read(value)
    except ValueError:
        return ""
    if len(text) > _MOST_CHARACTERS or not text.isascii():
        return own if (own := token(text, salt)) >= _LEAST_TOKEN else text
    return int(text) if text.isdigit() and (text[0] != "0" or text == "0") else text


def _tokens(column: Column, values: Sequence[str | int]) -> list[int]:
    salt = column.salt
    of = {v: v if type(v) is int and v >= _LEAST_TOKEN else token(str(v), salt) for v in set(values)}
    return list(map(of.__getitem__, values))
