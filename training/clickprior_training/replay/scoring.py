"""Scoring replayed rows with a version's graphs. Nothing here needs torch."""

from collections.abc import Iterable, Iterator

import numpy as np

from clickprior.arrays import Array, Floats, take
from clickprior.attributes.fields import SideValues
from clickprior.models.model import Model
from clickprior_training.config import Config
from clickprior_training.logs.rows import Rows
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.parallel import threads
from clickprior_training.replay.replay import Opening, Replay, Window

WINDOW_ROWS, BATCH_ROWS = 16_384, 2048  # smaller batches cost more in calls than they save in the processor's cache


def for_model(config: Config, model: Model) -> Config:
    """The config's log, read for the model's fields."""
    return config.changed({**model.features.spec.fields.model_dump(), "counts": {"keys": []}})


def reads_counts(model: Model) -> bool:
    return bool(model.features.spec.priors or model.features.spec.history)


def replayed(
    model: Model, log: SortedLog, rows: range, delay_seconds: float, opening: Opening | None = None
) -> Iterator[Window]:
    """These rows, with the counts that the model reads."""
    read_keys = model.features.spec.keys if reads_counts(model) else []
    replay = Replay(log, model.features.keys, delay_seconds, read_keys=read_keys, opening=opening)
    replay.tastes = model.features.tastes
    return replay.windows(rows.start, rows.stop, WINDOW_ROWS)


def scores(model: Model, windows: Iterable[Window], *, placed: bool = False) -> Iterator[tuple[Rows, Floats]]:
    """For the average slot, or if `placed` for each row's own. Other threads run the network while this one replays."""

    def score(window: Window) -> tuple[Rows, Floats]:
        firsts, ad_indices = distinct(window.rows.ad)
        ad_outputs = model.ad_tower(take(window.rows.ad, firsts))
        probabilities = []
        for start in range(0, len(ad_indices), BATCH_ROWS):
            batch = slice(start, start + BATCH_ROWS)
            rows, readings = take(window, batch)
            viewer_outputs = model.viewer_tower(rows.viewer, readings, rows.time)
            pair_counts = model.features.of_pairs(readings)
            owners = np.arange(len(rows.time))
            pair, positions = model.features.pair(rows.pair), rows.slots if placed else None
            probabilities.append(
                model.combine(viewer_outputs, owners, ad_outputs, ad_indices[batch], pair_counts, pair, positions)
            )
        return window.rows, np.concatenate(probabilities)

    return threads.mapped(score, windows)


def distinct(ads: SideValues) -> tuple[Array, Array]:
    """A row for each ad that differs from the others in anything, and each row's place among those."""
    words = np.hstack(
        [part.reshape(len(part), part[0].size).view(np.uint32) for part in map(np.ascontiguousarray, ads)]
    )
    mixed = words @ np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.unique(mixed, return_index=True, return_inverse=True)[1:]
