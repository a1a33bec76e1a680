"""How long an exported network takes to score."""

import timeit
from tempfile import TemporaryDirectory

import numpy as np

from clickprior.arrays import take
from clickprior.models.model_store import ModelStore
from clickprior_training.evaluate.evaluation import Metrics
from clickprior_training.export.candidate import as_candidate
from clickprior_training.fit.fitting import Fitting


def scoring_seconds(fitting: Fitting) -> float:
    """The median for one request of 100 ads, whose outputs are cached."""
    window = fitting.dataset.validation_window
    rows, readings = take(window, np.arange(100) % len(window.rows.time))
    readings = readings.with_viewers(slice(1))
    blank = Metrics(evaluated_on="", rows={}, slices={})
    with TemporaryDirectory() as folder, as_candidate(fitting, blank, ModelStore(folder)) as model:
        viewer = take(rows.viewer, slice(1))
        owners, pair_counts = np.zeros(100, np.int64), model.features.of_pairs(readings)
        ad_outputs, ad_rows = model.ad_tower(rows.ad), np.arange(100)

        def score() -> None:
            viewer_outputs = model.viewer_tower(viewer, readings, rows.time[:1])
            pair = model.features.pair(rows.pair) if model.features.pair_side.columns else None
            model.combine(viewer_outputs, owners, ad_outputs, ad_rows, pair_counts, pair)

        runs = timeit.repeat(score, number=1, repeat=200)
        return float(np.median(runs))
