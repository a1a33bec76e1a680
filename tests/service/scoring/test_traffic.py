"""Scores stay right on traffic that is unlike the training log. `benchmarks/traffic.py` tries more worlds."""

import numpy as np
import polars as pl
import pytest

from clickprior_training.config import load_config
from clickprior_training.demo.simulator import World
from tests.support import traffic
from tests.support.logs import click, impression
from tests.training.init.test_init import KUAIRAND


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    return traffic.Deployment(World(rows=30_000), tmp_path_factory.mktemp("traffic"))


@pytest.mark.parametrize(("times_usual", "described"), [(0.2, True), (2.5, False), (8, True)])
def test_a_popular_ad_is_scored_at_its_rate(deployment, times_usual, described):
    ad = deployment.newest_ads[0] if described else "new"
    errors = np.abs(np.log(deployment.popular_ad(ad, times_usual * deployment.usual_rate, described)))
    assert errors[-1] < np.log(1.2)
    assert (np.diff(errors) < 0.05).all()


@pytest.mark.parametrize(("ad", "seconds_apart"), [(None, 1), ("new", 120)])
def test_one_user_cannot_raise_an_ads_score(deployment, ad, seconds_apart):
    assert deployment.flood(ad or deployment.newest_ads[1], seconds_apart) < 1.25


def test_what_one_user_adds_is_bounded_and_still_reported_whole(deployment):
    now = {"timestamp": deployment.world.end_time}
    with deployment.scorer() as scorer:
        scorer.send([event for n in range(300) for event in (impression(n, "bot", "fresh", **now), click(n, **now))])
        counts = scorer.explain({}, ["fresh"], **now).ads[0].counts[0]
    assert (counts.impressions, counts.clicks) == (300, 300)
    clicks, others = np.subtract(counts.posterior, counts.prior)
    assert clicks < 0.1 and clicks + others == pytest.approx(5)


def test_a_missing_value_has_no_count(deployment):
    now = {"timestamp": deployment.world.end_time}
    with deployment.scorer() as scorer:
        before = scorer.score({}, ["unseen", {"topic": 1}], **now).scores
        for ad in ("other", {"topic": 2}):
            numbers = [f"{ad}-{n}" for n in range(20)]
            scorer.send([event for n in numbers for event in (impression(n, n, ad, **now), click(n, **now))])
        explained = scorer.explain({}, ["unseen", {"topic": 1}], **now)
    assert {count.impressions for party in (explained.user, *explained.ads) for count in party.counts} == {0}
    assert explained.scores == pytest.approx(before, rel=0.2)  # the 40 clicks raise the level of all traffic


@pytest.mark.slow
def test_a_model_left_alone_follows_the_level(tmp_path):
    world = World(rows=200_000, users=8_000, ads=700, days=14, drift=0.2, click_delay_seconds=300, seed=3)
    assert traffic.left_alone(world, tmp_path) == pytest.approx(1, abs=0.05)


@pytest.mark.skipif(not KUAIRAND.exists(), reason="KuaiRand is not in ../shared/data")
@pytest.mark.slow
def test_traffic_may_grow_tenfold(tmp_path):
    config = load_config(KUAIRAND / "clickprior.toml")
    assert traffic.after_tenfold_growth(config, pl.read_csv(config.log.paths[0]), tmp_path) == pytest.approx(1, abs=0.1)
