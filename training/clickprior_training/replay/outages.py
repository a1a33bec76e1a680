"""Rows as they would be seen while the store is down."""

from collections.abc import Iterator

import numpy as np

from clickprior.arrays import Array, take
from clickprior.counts.cells import IMPRESSIONS, UNKNOWN
from clickprior.features.inputs import Features
from clickprior_training.replay.replay import Window

OUTAGE_SHARE = 0.03
"""This share of rows is learnt as if the store were down."""


def _forget(window: Window, keys: Array | slice) -> None:
    window.readings.counts[:, keys, IMPRESSIONS] = UNKNOWN
    window.readings.history[:], window.readings.history_counts[:], window.readings.tastes[:] = 0, 0, 0


def simulate(batch: Window, features: Features, random: np.random.Generator) -> None:
    """The first rows lose the user's counts, half of them all counts, and a quarter the ad's attributes too."""
    lost = random.binomial(len(batch.rows.time), OUTAGE_SHARE)
    _forget(Window(batch.rows, take(batch.readings, slice(lost))), features.keys.table["personal"])
    _forget(Window(batch.rows, take(batch.readings, slice(lost // 2))), slice(None))
    ad = take(batch.rows.ad, slice(lost // 4))
    ad.tokens[:, 1:], ad.numbers[:], ad.weights[:] = features.ad_side.missing.tokens[:, 1:], np.nan, 0
    ad.vectors[:] = np.nan


def by_severity(window: Window, features: Features, size: int) -> Iterator[tuple[str, Window]]:
    """A sample of the rows, with less and less of what the store knows."""
    sample = take(window, np.random.default_rng(0).permutation(len(window.rows.time))[:size])
    yield "store up", sample
    _forget(sample, features.keys.table["personal"])
    yield "ad counts cached", sample
    _forget(sample, slice(None))
    sample.readings.total[:] = 0
    yield "nothing cached", sample
