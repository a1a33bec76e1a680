"""The history's rows as the states that a store keeps under their ids."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from clickprior.arrays import Tokens
from clickprior.counts.keys import Key
from clickprior.events.state import packed, scored_by
from clickprior_training.history.tallies import as_tallies, columns_for, with_cells


def state_columns(keys: Sequence[Key]) -> list[str]:
    return [*columns_for(keys), "id", "closes", "score", "model_version"]


def packed_impressions(rows: pl.DataFrame, keys: Sequence[Key]) -> list[bytes]:
    cells = as_tallies(with_cells(rows, keys), keys).cells
    return packed(rows["time"].to_numpy(), rows["score"].fill_null(0).to_numpy(), version_records(rows), cells)


def version_records(rows: pl.DataFrame) -> Tokens:
    """0 for a row without a version or a score."""
    versions = rows["model_version"].fill_null("")
    records = {version: scored_by(version, 0.0) for version in versions.unique()}
    found = versions.replace_strict(records, return_dtype=pl.UInt64).to_numpy()
    return np.where(rows["score"].is_not_null().to_numpy(), found, np.uint64(0))
