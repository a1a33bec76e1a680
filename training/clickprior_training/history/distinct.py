"""Reading each distinct value of a history's column once."""

import numpy as np
import polars as pl

from clickprior.arrays import Array, Tokens
from clickprior.attributes.fields import Column


def distinct(texts: pl.Series) -> tuple[list[str | None], Array]:
    """The values, and each row's index into them."""
    encoded = texts.rechunk().to_arrow().dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def id_tokens(ids: pl.Series, column: Column) -> Tokens:
    values, codes = distinct(ids)
    return np.array(list(map(column.token, values)), np.uint64)[codes]
