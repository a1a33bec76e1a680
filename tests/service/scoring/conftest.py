from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from clickprior.models.model_store import ModelStore
from clickprior_training.config import Config, parse_config
from clickprior_training.train import train


class Auction(NamedTuple):
    model_store: str
    config: Config  # of the rows that were learnt
    later: pl.DataFrame  # each comes after the one before has been counted
    whole_config: Config


@pytest.fixture(scope="session")
def auction(tmp_path_factory):
    """A version that reads pair fields, slots and the hour, and counts by a user's attribute."""
    folder, random, size = tmp_path_factory.mktemp("auction"), np.random.default_rng(0), 6000
    time = 1_700_000_000.0 + 150 * np.arange(size)
    user, ad = random.integers(50, size=size), random.integers(20, size=size)
    slot, bid, match = random.integers(4, size=size), random.normal(size=size), random.integers(3, size=size)
    truth = expit(-1.5 - 0.5 * slot + 0.8 * bid + 0.4 * match + 0.3 * (user % 3) + (time % 86_400 > 60_000))
    columns = {"t": time, "user": user, "age": user % 3, "ad": ad, "topic": ad % 4, "slot": slot, "bid": bid}
    log = pl.DataFrame(columns | {"match": match, "site": user % 2, "y": random.random(size) < truth})
    log.head(-60).write_parquet(folder / "log.parquet")
    log.write_parquet(folder / "whole.parquet")
    config = parse_config(
        {
            "log": {"path": str(folder / "log.parquet"), "label": "y", "time": "t", "position": "slot"},
            "user": {"id": "user", "categories": ["age"]},
            "ad": {"id": "ad", "categories": ["topic"]},
            "context": {"categories": ["site"]},
            "pair": {"numbers": ["bid"], "categories": ["match"]},
            "counts": {"keys": [["age", "topic"]]},
            "training": {"max_epochs": 1},
        }
    )
    train(config, ModelStore(str(folder / "models")))
    whole = config.changed({"log": {"path": str(folder / "whole.parquet")}})
    return Auction(str(folder / "models"), config, log.tail(60), whole)
