"""A config's log as the peers read it: the same fields and rows, and our count features."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from clickprior.attributes.fields import Side, SideValues
from clickprior.counts.counting import Readings
from clickprior.features.counts import CountEncoder
from clickprior.features.history import encode_history
from clickprior.features.inputs import FeatureSpec
from clickprior_training.replay.dataset import Dataset


def _columns(side: Side, attributes: SideValues, id_name: str | None) -> dict[str, pl.Series]:
    """Values are given by their tokens, which tell them apart exactly as their text does."""
    found = {}
    for index, column in enumerate(side.tokens):
        tokens = pl.Series(attributes.tokens[:, index])
        found[column.name if index or not side.has_id else id_name] = tokens.replace(column.token(None), None).cast(
            pl.String
        )
    for index, column in enumerate(side.numbers):
        found[column.name] = pl.Series(attributes.numbers[:, index], nan_to_null=True)
    for index, column in enumerate(side.lists):
        items = pl.Series(attributes.items[:, index]).arr.to_list()
        found[column.name] = items.list.eval(pl.element().filter(pl.element() != 0).cast(pl.String))
    return found


def _count_columns(spec: FeatureSpec, readings: Readings) -> dict[str, np.ndarray]:
    """Each key's dictionary, and the history's features summed over its ads. A column is named GROUP/ENTRY."""
    groups = {}
    for prior in spec.priors:
        key = [(spec.keys.index(prior.key), prior)]
        encoder = CountEncoder(key, spec.count_encodings, spec.ages_seconds, spec.count_unit, spec.usual_traffic)
        groups["+".join(prior.key)] = encoder.encode(readings.counts, readings.total)
    if spec.history:
        groups["history"] = encode_history(readings.history_counts, spec.ages_seconds).sum(axis=2)
    return {f"{name}/{entry}": column for name, group in groups.items() for entry, column in enumerate(group.T)}


def lay_out(dataset: Dataset, folder: Path) -> None:
    """A log without times has no counts, and gets no `counts.parquet`. `spec.json` is written last."""
    config, fields = dataset.config, dataset.config.fields
    spec, _ = dataset.features(config)
    frames, counts = [], []
    for rows, readings in dataset.windows(range(dataset.log.size)):
        click_time = np.where(rows.label > 0, rows.click_time, rows.time)
        columns = {"time": rows.time, "click_time": click_time, "label": rows.label.astype(np.int8)}
        columns |= _columns(fields.viewer_side, rows.viewer, config.user.id)
        columns |= _columns(fields.ad_side, rows.ad, config.ad.id)
        frames.append(pl.DataFrame(columns | _columns(fields.pair_side, rows.pair, None)))
        counts.append(pl.DataFrame(_count_columns(spec, readings)))
    folder.mkdir(parents=True, exist_ok=True)
    pl.concat(frames).write_parquet(folder / "rows.parquet")
    if counts[0].width:
        pl.concat(counts).write_parquet(folder / "counts.parquet")
    described = {
        source: {
            "id": getattr(group, "id", None),
            "categories": group.categories,
            "numbers": group.numbers,
            "lists": list(group.lists),
        }
        for source, group in config.groups.items()
    }
    sizes = {"train_rows": len(dataset.train), "validation_rows": len(dataset.validation)}
    (folder / "spec.json").write_text(json.dumps({**sizes, "delay_seconds": config.counts.delay_seconds, **described}))
