"""The simulator, and the demo's traffic, which is like the log that its model learnt from."""

from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import polars as pl
import pytest
from scipy.special import logit

from clickprior_training.demo.simulator import DEMO, Simulator, World
from clickprior_training.demo.traffic import NEW_AD, visits


def test_neither_the_new_ad_nor_repeats_take_over_the_demos_traffic():
    seen = list(islice(visits(DEMO.end_time, np.random.default_rng(0)), 12_000))
    clicks = sum(visit.probability for visit in seen)
    assert sum(visit.probability for visit in seen if visit.ad == NEW_AD["id"]) < 0.2 * clicks
    logged = pl.concat(Simulator(DEMO).impressions())
    assert clicks / len(seen) == pytest.approx(logged["probability"].mean(), rel=0.2)
    audiences = Counter(visit.user["id"].partition("-")[2] for visit in seen)
    assert audiences == {"": 3000, "1": 3000, "2": 3000, "3": 3000}


@pytest.mark.parametrize("setting", ["hidden_tastes", "attribute_pairs"])
def test_crosses_have_the_spread_asked_for_and_change_nothing_else(setting):
    world = World(rows=5000, users=500, ads=200, days=1, ad_life_days=365)
    plain, crossed = (pl.concat(Simulator(replace(world, **{setting: spread})).impressions()) for spread in (0, 0.8))
    outcomes = ["clicked", "click_time", "probability"]
    assert crossed.drop(outcomes).equals(plain.drop(outcomes))
    added = logit(crossed["probability"].to_numpy()) - logit(plain["probability"].to_numpy())
    assert added.std() == pytest.approx(0.8, rel=0.2)
