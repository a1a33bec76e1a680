"""Picking one arm of each of Upworthy's newest tests before any is shown, against a plain ridge regression."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from clickprior.cli import console
from clickprior.models.model_store import ModelStore
from clickprior.scorer import Scorer
from clickprior.settings import Settings
from clickprior_training.backfill import backfill
from clickprior_training.config import parse_config
from clickprior_training.train import train

PENALTIES = (1, 3, 10, 30)


def split(arms: pl.DataFrame, share: float) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The older tests, and this share of the newest."""
    tests = arms["test"].unique(maintain_order=True)
    is_new = pl.col("test").is_in(tests.tail(round(share * len(tests))).implode())
    return arms.filter(~is_new), arms.filter(is_new)


def picked_rates(arms: pl.DataFrame, scores: np.ndarray) -> np.ndarray:
    """[2, tests]: the rate of the arm that scores highest, or the mean of those that tie, and of the average arm."""
    rate, is_best = pl.col("clicks") / pl.col("impressions"), pl.col("score") >= pl.max("score")
    tests = arms.with_columns(score=scores).group_by("test", maintain_order=True)
    return tests.agg(picked=rate.filter(is_best).mean(), average=rate.mean()).drop("test").to_numpy().T


def gain(picked: np.ndarray, average: np.ndarray) -> str:
    draws = np.random.default_rng(0).poisson(1, (2000, len(picked)))
    low, high = np.quantile(draws @ picked / (draws @ average) - 1, [0.025, 0.975])
    return f"{picked.sum() / average.sum() - 1:.1%} ({low:.1%} to {high:.1%})"


def ridge(old: pl.DataFrame, new: pl.DataFrame, penalty: float) -> np.ndarray:
    """Of the log click rate, with a term for each test."""
    both = pl.concat([old, new])
    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2).fit(old["headline"].fill_null(""))
    parts = [words.transform(both["headline"].fill_null(""))]
    if "vector" in both.columns:
        parts.append(np.nan_to_num(both["vector"].list.to_array(both["vector"].list.len().max()).to_numpy()))
    content = sparse.hstack(parts).tocsr()
    tests = sparse.coo_array(
        (np.full(old.height, 30.0), (np.arange(old.height), old["test"].rank("dense").to_numpy() - 1))
    )
    log_rates = np.log((old["clicks"] + 0.5) / old["impressions"])
    fitted = Ridge(penalty).fit(sparse.hstack([content[: old.height], tests]).tocsr(), log_rates)
    return content[old.height :] @ fitted.coef_[: content.shape[1]]


def tuned_ridge(old: pl.DataFrame, new: pl.DataFrame) -> np.ndarray:
    older, validation = split(old, 0.25)
    best = max(PENALTIES, key=lambda penalty: picked_rates(validation, ridge(older, validation, penalty))[0].sum())
    return ridge(old, new, best)


def ours(old: pl.DataFrame, new: pl.DataFrame, seed: int) -> np.ndarray:
    with TemporaryDirectory() as folder:
        old.write_parquet(path := Path(folder, "arms.parquet"))
        vectors = {"vector": old["vector"].list.len().max()} if "vector" in old.columns else {}
        config = parse_config(
            {
                "log": {"path": str(path), "time": "time", "label": "clicks", "impressions": "impressions"},
                "ad": {"id": "arm", "categories": ["test", "image"], "texts": ["headline"], "vectors": vectors},
                "training": {"seed": seed},
            }
        )
        settings = Settings(model_store=f"{folder}/models", data_dir=Path(folder, "data"), redis_url=None)
        train(config, ModelStore(settings.model_store))
        backfill(config, settings)
        ads = new.select("test", "image", "headline", *vectors, id="arm").to_dicts()
        with Scorer(settings.model_store, settings.data_dir) as scorer:
            starts, at = range(0, len(ads), 500), new["time"][0]
            return np.concatenate([scorer.score({}, ads[start : start + 500], {}, at).scores for start in starts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arms", type=Path, help="a Parquet file of the arms, which may have a column `vector`")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    arms, rows = pl.read_parquet(options.arms), []
    inputs = {"Text": arms.drop("vector", strict=False)} | ({"Text and vectors": arms} if "vector" in arms else {})
    for name, own in inputs.items():
        old, new = split(own, 0.2)
        runs = np.mean([picked_rates(new, ours(old, new, seed)) for seed in range(options.seeds)], axis=0)
        rows.append([name, gain(*runs), gain(*picked_rates(new, tuned_ridge(old, new)))])
    console.table(["More clicks than the average arm", "clickprior", "Ridge regression"], rows)


if __name__ == "__main__":
    main()
