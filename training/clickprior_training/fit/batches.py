"""A window as shuffled batches of the network's inputs, which another core makes while the network learns."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats, take
from clickprior.features.inputs import Features, Inputs
from clickprior_training.parallel import threads
from clickprior_training.replay import outages
from clickprior_training.replay.replay import Window

GROUP_ROWS = 8192
"""Batches are made about this many rows at a time, so that the learning thread seldom waits for the interpreter."""


class Batch(NamedTuple):
    inputs: Inputs
    label: Floats
    weight: Array
    position: Array


def shuffled_batches(window: Window, features: Features, count: int, random: np.random.Generator) -> Iterator[Batch]:
    """Some rows of each are as if the store were down. One thread draws from `random`, so a seed fixes them all."""

    def made(places: list[Array]) -> list[Batch]:
        rows, readings = group = take(window, np.concatenate(places))
        slices = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, places)]))]
        for own in slices:
            outages.simulate(take(group, own), features, random)
        inputs = features.inputs(rows.viewer, rows.ad, rows.pair, rows.time, readings)
        whole = Batch(inputs, rows.label, rows.weight, rows.position)
        return [take(whole, own) for own in slices]

    places = np.array_split(random.permutation(len(window.rows.time)), count)
    together = max(1, GROUP_ROWS // max(1, len(places[0])))
    for batches in threads.mapped(made, (places[start : start + together] for start in range(0, count, together)), 1):
        yield from batches
