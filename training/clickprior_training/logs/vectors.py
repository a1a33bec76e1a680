"""A frame's vectors, which are lists of numbers if Parquet held them so, and otherwise text."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from clickprior.arrays import Floats
from clickprior.attributes.content import as_vector
from clickprior.attributes.fields import Column
from clickprior_training.logs import columns
from clickprior_training.logs.files import Frame


def read(frame: Frame, name: str, column: Column) -> Floats:
    """[rows, size]: NaN where missing."""
    values = frame[name]
    if values.dtype != pl.List:
        meanings, codes = columns.distinct(frame, name, column.vector)
        return np.array(meanings)[codes]
    sizes = values.list.len().fill_null(0).to_numpy()
    whole = sizes == column.size
    found = np.full((len(values), column.size), np.nan, np.float32)
    found[whole] = values.filter(whole).list.to_array(column.size).to_numpy().reshape(-1, column.size)
    for row in np.flatnonzero((sizes > 0) & ~np.isfinite(found).all(axis=1))[:1]:
        _one(frame, name, int(row), column.size)  # which says what is wrong
    return found


def first_size(frame: Frame, name: str) -> int:
    """0 if every one is missing."""
    filled = frame[name].list.len() > 0 if frame[name].dtype == pl.List else frame[name].is_not_null()
    found = (_one(frame, name, row, None) for row in filled.arg_true())
    return next((len(vector) for vector in found if vector is not None), 0)


def _one(frame: Frame, name: str, row: int, size: int | None) -> Floats | None:
    try:
        return as_vector(frame.value(name, row), size)
    except ValueError as error:
        frame.refuse(name, row, f"{error}.")


def checked(frame: Frame, wanted: Iterable[Column]) -> Frame:
    """With those of the columns that it has as lists of one size, and null where missing."""
    lists = {}
    for column in wanted:
        if column.name in frame.names:
            found = read(frame, column.name, column)
            lists[column.name] = pl.when(pl.Series(~np.isnan(found[:, 0]))).then(pl.Series(found).arr.to_list())
    return Frame(frame.file, frame.rows.with_columns(**lists))


def as_json(lists: pl.Series) -> pl.Series:
    """Of a `checked` column. Each distinct vector is written once, with no more digits than float32 needs."""
    hashes = lists.hash().to_numpy()
    _, firsts, codes = np.unique(hashes, return_index=True, return_inverse=True)
    texts = "[" + lists.gather(firsts).cast(pl.List(pl.String)).list.join(",") + "]"
    return texts.gather(codes).alias(lists.name)
