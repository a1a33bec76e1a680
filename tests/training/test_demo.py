"""The demo's traffic is like the log that its model learnt from."""

from collections import Counter
from itertools import islice

import numpy as np
import polars as pl
import pytest

from clickprior_training.demo.simulator import DEMO, Simulator
from clickprior_training.demo.traffic import NEW_AD, visits


def test_neither_the_new_ad_nor_repeats_take_over_the_demos_traffic():
    seen = list(islice(visits(DEMO.end_time, np.random.default_rng(0)), 12_000))
    clicks = sum(visit.probability for visit in seen)
    assert sum(visit.probability for visit in seen if visit.ad == NEW_AD["id"]) < 0.2 * clicks
    logged = pl.concat(Simulator(DEMO).impressions())
    assert clicks / len(seen) == pytest.approx(logged["probability"].mean(), rel=0.2)
    audiences = Counter(visit.user["id"].partition("-")[2] for visit in seen)
    assert audiences == {"": 3000, "1": 3000, "2": 3000, "3": 3000}
