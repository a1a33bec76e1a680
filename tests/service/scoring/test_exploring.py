"""Draws and intervals, and scores on a log whose rows never had live counts."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit

from clickprior.features.spread import Spread
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior.scorer import Scorer
from clickprior.scoring.exploring import DRAW_WIDTH, Beliefs
from clickprior_training.config import parse_config
from clickprior_training.train import train
from tests.support.logs import click, impression

OWN, SHARED, NOW = 0.25, 0.5, 1_700_100_000


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Of tests with five arms, each a single row. Arms and tests differ by known amounts."""
    folder, random, test = tmp_path_factory.mktemp("arms"), np.random.default_rng(0), np.arange(2500) // 5
    rates = expit(-3 + random.normal(0, SHARED, 500)[test] + random.normal(0, OWN, len(test)))
    arms = {"t": 1_700_000_000 + 100 * test, "arm": range(len(test)), "colour": random.integers(4, size=len(test))}
    pl.DataFrame(arms | {"test": test, "n": 3000, "y": random.binomial(3000, rates)}).write_parquet(
        folder / "log.parquet"
    )
    config = {
        "log": {"path": str(folder / "log.parquet"), "label": "y", "time": "t", "impressions": "n"},
        "ad": {"id": "arm", "categories": ["colour", "test"]},
        "counts": {"keys": [["test"]]},
        "split": {"validation": 0.2},
        "training": {"max_epochs": 1},
    }
    train(parse_config(config), ModelStore(str(folder / "models")))
    return folder / "models"


@pytest.fixture
def scorer(models, tmp_path):
    with Scorer(models, tmp_path) as opened:
        yield opened


def spread_of(models) -> Spread:
    with borrowed(ModelStore(str(models))) as model:
        return model.features.spec.spread


def show(scorer, ad, impressions, clicks):
    names = [f"{ad['id']}-{number}" for number in range(impressions)]
    events = [impression(name, name, ad, timestamp=NOW) for name in names]
    scorer.send(events + [click(name, timestamp=NOW) for name in names[:clicks]])


def test_training_finds_the_campaign_and_both_spreads(models):
    spread = spread_of(models)
    assert spread.campaign_column == 2
    assert (spread.own_variance**0.5, spread.campaign_variance**0.5) == pytest.approx((OWN, SHARED), rel=0.2)


def test_a_score_moves_as_the_posterior_mean_does(models, scorer):
    ad, spread = {"id": "alone", "colour": 1}, spread_of(models)
    (prior,) = scorer.score({}, [ad], timestamp=NOW).scores
    show(scorer, ad, 100, 15)
    strength = 1 / ((spread.own_variance + spread.campaign_variance) * prior * (1 - prior))
    (score,) = scorer.score({}, [ad], timestamp=NOW).scores
    assert score == pytest.approx((15 + prior * strength) / (100 + strength), rel=0.06)


@pytest.mark.parametrize("clicks", [10, 200])
def test_an_unshown_sibling_follows_its_campaign_and_is_less_sure(scorer, clicks):
    ads = [{"id": name, "colour": 1, "test": "new"} for name in ("shown", "sibling")]
    before = scorer.explain({}, ads, timestamp=NOW).ads[1].interval
    show(scorer, ads[0], 1000, clicks)
    why = scorer.explain({}, ads, timestamp=NOW)
    assert why.scores[0] == pytest.approx(clicks / 1000, rel=0.25)
    assert why.scores[1] == pytest.approx(why.scores[0], rel=0.15)
    shown, sibling = (ad.interval[1] / ad.interval[0] for ad in why.ads)
    assert shown < sibling < before[1] / before[0]


def test_draws_have_the_scores_mean_and_are_wider_in_an_unknown_campaign(models, scorer):
    ads, spread = [{"id": "a", "test": 499}, {"id": "b", "test": "new"}] * 3000, spread_of(models)
    plain, explored = (scorer.score({}, ads, timestamp=NOW, explore=explore) for explore in (False, True))
    assert plain.draws is None and plain.scores == explored.scores
    draws = np.reshape(explored.draws, (-1, 2))
    assert draws.mean(axis=0) == pytest.approx(plain.scores[:2], rel=0.03)
    deviations = np.sqrt([spread.own_variance, spread.own_variance + spread.campaign_variance])
    assert np.log(draws / (1 - draws)).std(axis=0) == pytest.approx(DRAW_WIDTH * deviations, rel=0.08)


@pytest.mark.parametrize("shapes", [(0.8, 900), (6, 300), (2e4, 1e6), (40, 1.2)])
def test_an_interval_has_the_betas_quantiles(shapes):
    interval = Beliefs(*np.array(shapes, float)[:, None]).interval(0)
    assert interval == pytest.approx(stats.beta.ppf([0.05, 0.95], *shapes), rel=0.005)


def test_only_a_request_that_explores_gets_draws(server):
    request = {"ads": ["a1", {}], "timestamp": NOW}
    plain, explored = server.post("/score", request), server.post("/score", request | {"explore": True})
    assert "draws" not in plain and explored["scores"] == plain["scores"]
    assert len(explored["draws"]) == 2 and all(0 < draw < 1 for draw in explored["draws"])
    assert server.post("/score", {"ads": [], "explore": True})["draws"] == []
    assert server.http.post("/score", json=request | {"explore": "yes"}).status_code == 422
