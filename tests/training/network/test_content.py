"""Ads that were never seen are told apart by what they say."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

from clickprior.attributes.content import MARK, PAIR, WORD, as_terms, as_vector
from clickprior.models.model_store import ModelStore
from clickprior.scorer import Scorer
from clickprior_training.config import parse_config
from clickprior_training.train import train

SIZE = 12


def terms(text, kind):
    return [term.text for term in as_terms(text) if term.kind == kind]


def test_a_text_is_its_words_their_pairs_and_its_marks():
    text = "Don\u2019t BUY \uff12 shoes?"
    assert terms(text, WORD) == ["don't", "buy", "2", "shoes"]
    assert terms(text, PAIR) == ["don't buy", "buy 2", "2 shoes"]
    assert terms(text, MARK) == ["'", "0", "?", "length"]
    assert as_terms(None) == as_terms(" ") == {}


@pytest.mark.parametrize(
    ("text", "words"),
    [("東京のiPhone", ["東", "京", "の", "iphone"]), ("ที่พัก", ["ที่", "พั", "ก"]), ("नई किताब", ["नई", "किताब"])],
)
def test_other_scripts(text, words):
    assert terms(text, WORD) == words


@pytest.mark.parametrize("value", [[1, -0.5], "[1, -0.5]", "[ 1.  -0.5]", "{1,-5e-1}", "1|-0.5"])
def test_a_vector_may_be_written_in_many_ways(value):
    assert as_vector(value, 2).tolist() == [1, -0.5]


@pytest.mark.parametrize(
    ("value", "message"),
    [([1], "has 1 numbers"), ([1, None], "not finite"), ([1, 1e39], "not finite"), ("a,b", "numbers"), (3, "array")],
)
def test_a_wrong_vector_is_refused(value, message):
    with pytest.raises(ValueError, match=message):
        as_vector(value, 2)


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    """One word, one direction and a match with the query each add one logit. Ads live for twenty rows."""
    random, folder, rows = np.random.default_rng(0), tmp_path_factory.mktemp("content"), 12_000
    ad = np.arange(rows) // 20
    topics, is_free = random.integers(100_000, size=rows // 20), random.random(rows // 20) < 0.5
    vectors = random.normal(size=(rows // 20, SIZE))
    matches = random.random(rows) < 0.5
    log = {
        "time": 1.7e9 + np.arange(rows),
        "ad": ad,
        "title": [f"{'free' if is_free[own] else 'new'} thing{topics[own]} today" for own in ad],
        "vector": (5 + 3 * vectors[ad]).tolist(),
        "query": [f"buy thing{topic}" for topic in np.where(matches, topics[ad], random.choice(topics, rows))],
        "clicked": random.random(rows) < expit(-2 + is_free[ad] + vectors[ad, 0] / 2 + matches),
    }
    pl.DataFrame(log).write_parquet(folder / "log.parquet")
    config = {
        "log": {"path": str(folder / "log.parquet"), "time": "time", "label": "clicked"},
        "ad": {"id": "ad", "texts": ["title"], "vectors": {"vector": SIZE}},
        "context": {"texts": ["query"]},
        "counts": {"keys": []},
    }
    train(parse_config(config), ModelStore(str(folder / "models")))
    with Scorer(folder / "models", folder / "data") as scorer:
        yield scorer


def test_words_vectors_and_matches_move_a_new_ads_score(scorer):
    def ad(title="new zebra today", first=-1):
        return {"id": "unseen", "title": title, "vector": [5 + 3 * first] + [5] * (SIZE - 1)}

    ads = [ad(), ad("free zebra today"), ad(first=1), ad("new okapi today")]
    plain, *others = logit(scorer.score({}, ads, {"query": "buy okapi"}).scores)
    np.testing.assert_allclose(others - plain, 1, atol=0.4)
    assert 0.1 < scorer.score({}, ["bare"]).scores[0] < 0.5


def test_content_is_explained(scorer):
    factors = scorer.explain({}, [{"id": "x", "title": "free", "vector": [9] * SIZE}], {"query": "free"}).ads[0].factors
    assert {"ad.title", "ad.vector", "context.query"} <= {factor.name for factor in factors}


def test_a_vector_on_another_scale_does_not_outscore_all_others(scorer):
    ads = [{"id": "x", "title": "new", "vector": [size] + [5] * (SIZE - 1)} for size in (1e3, 1e30)]
    large, huge = scorer.score({}, ads, {"query": "buy"}).scores
    assert large == pytest.approx(huge, rel=0.01) and huge < 0.95
