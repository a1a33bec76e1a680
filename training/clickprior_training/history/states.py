"""The history's rows as the states that a store keeps under their ids."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from msgspec import json

from clickprior.arrays import Tokens
from clickprior.attributes.fields import Record
from clickprior.counts.keys import Key
from clickprior.events.impressions import Packer
from clickprior.store.totals import version_record
from clickprior_training.history.tallies import columns_for

_ROWS_AT_ONCE = 10_000


def state_columns(keys: Sequence[Key]) -> list[str]:
    return [*columns_for(keys), "id", "closes", "score", "model_version"]


def packed_impressions(rows: pl.DataFrame, packer: Packer) -> list[bytes]:
    """`rows` have the `state_columns`."""
    packed = []
    for part in rows.iter_slices(_ROWS_AT_ONCE):
        parties = {holder: _attributes(part, holder) for holder in ("user", "context", "ad")}
        scores = part["score"].fill_null(0).to_numpy()
        packed += packer.pack(part["time"].to_list(), scores, version_records(part), parties)
    return packed


def _attributes(rows: pl.DataFrame, holder: str) -> list[Record]:
    texts = rows[holder].fill_null("{}").to_list() if holder in rows.columns else ["{}"] * rows.height
    records = json.decode(f"[{','.join(texts)}]")
    if holder != "context":
        for record, own_id in zip(records, rows[f"{holder}_id"].to_list(), strict=True):
            record["id"] = own_id
    return list(records)


def version_records(rows: pl.DataFrame) -> Tokens:
    """0 for a row without a version or a score."""
    versions = rows["model_version"].fill_null("")
    records = {version: version_record(version) if version else 0 for version in versions.unique()}
    found = versions.replace_strict(records, return_dtype=pl.UInt64).to_numpy()
    return np.where(rows["score"].is_not_null().to_numpy(), found, np.uint64(0))
