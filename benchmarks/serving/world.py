"""The users, ads and logs behind every workload, and the models trained on them. Each is built once, and kept."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from benchmarks.sets import WORK

from clickprior.models.model_store import ModelStore
from clickprior_training.config import Config, load_config
from clickprior_training.demo.simulator import CONFIG, Simulator, World

FOLDER = (WORK / "serving").resolve()
MILLION = 1_000_000
TRAINED = World(rows=1_500_000, users=100_000, ads=10_000, ad_life_days=10, seed=2)
"""What the models learn from."""
WIDE = replace(TRAINED, rows=3_000_000, users=MILLION, seed=3)
"""Its users, and its impressions moved to a million ads, are in the store too."""
SIZE = {"embedding_size": 16, "hidden": [200, 200, 200]}
FEW_ROWS = 60_000


def kept(name: str, build: Callable[[Path], object]) -> Path:
    """A folder that `build` fills, unless an earlier run has. It appears whole or not at all."""
    path = FOLDER / name
    if not path.exists():
        print(f"Building {path}", flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=FOLDER, prefix="building-") as scratch:
            (building := Path(scratch, "folder")).mkdir()
            build(building)
            if not path.exists():
                shutil.move(building, path)
    return path


@cache
def simulator(world: World) -> Simulator:
    return Simulator(world)


@cache
def users() -> pl.DataFrame:
    """A million, of whom the first are the trained ones."""
    return pl.concat([simulator(TRAINED).users, simulator(WIDE).users[TRAINED.users :]])


@cache
def ads() -> pl.DataFrame:
    """A million, of which the first are the trained ones. Each other has a trained one's campaign and its own price."""
    random, trained = np.random.default_rng(0), simulator(TRAINED).ads
    others = trained[random.integers(TRAINED.ads, size=MILLION - TRAINED.ads)].with_columns(
        ad_id=pl.format("a{}", pl.int_range(TRAINED.ads, MILLION)),
        price=random.lognormal(3, 1, MILLION - TRAINED.ads).round(2),
    )
    return pl.concat([trained, others])


def zipf_ads(random: np.random.Generator, size: int | tuple[int, int]) -> np.ndarray:
    """Numbers of ads, where the nth of a million is drawn in proportion to 1/n."""
    cumulative = np.cumsum(1 / np.arange(1, MILLION + 1))
    return np.searchsorted(cumulative, random.uniform(0, cumulative[-1], size))


def bids(random: np.random.Generator, size: int) -> np.ndarray:
    return random.lognormal(0, 0.7, size).round(5)


def training_config() -> Config:
    """Its log has a `bid`, which the config does not name."""

    def build(folder: Path) -> None:
        simulator(TRAINED).write(folder, truth=False)
        log = pl.read_parquet(path := folder / "impressions.parquet")
        log.with_columns(bid=bids(np.random.default_rng(0), len(log))).write_parquet(path)

    return load_config(kept("training-log", build) / "clickprior.toml")


def store_config() -> Config:
    """The training log, then one impression for each of the million users and ads, then more by their popularity."""

    def build(folder: Path) -> None:
        random, wide = np.random.default_rng(0), pl.concat(simulator(WIDE).impressions())
        wide = wide.drop("probability").sample(fraction=1, shuffle=True, seed=0)
        shown = np.concatenate([random.permutation(MILLION), zipf_ads(random, WIDE.rows - MILLION)])
        wide = wide.with_columns(
            user_id=pl.concat([users()["user_id"], wide["user_id"][MILLION:]]), ad_id=ads()["ad_id"].gather(shown)
        )
        trained = pl.read_parquet(training_config().log.paths[0], columns=wide.columns)
        pl.concat([trained, wide]).sort("time").write_parquet(folder / "impressions.parquet")
        users().write_parquet(folder / "users.parquet")
        ads().write_parquet(folder / "ads.parquet")
        (folder / "clickprior.toml").write_text(CONFIG)

    return load_config(kept("store-log", build) / "clickprior.toml")


def model_store(backbone: str = "deepfm", reads_bid: bool = False, int8: bool | None = None) -> Path:
    """Models other than the default learn from few rows, since only their speed is wanted."""

    def build(folder: Path) -> None:
        from clickprior_training.train import train

        config = training_config().changed(
            {
                "model": {"name": backbone, "int8": int8, **SIZE},
                "training": {"max_epochs": 1, "learn_newest": False},
                "split": {"validation": 0.03, "test": 0},
                "pair": {"numbers": ["bid"] * reads_bid},
            }
        )
        if backbone != "deepfm" or int8 is False:
            few = folder.with_name("few.parquet")
            pl.read_parquet(config.log.paths[0], n_rows=FEW_ROWS).write_parquet(few)
            config = config.changed({"log": {"path": str(few)}, "split": {"validation": 0.3}})
        train(config, ModelStore(str(folder)))

    return kept(f"models/{backbone}{'-bid' * reads_bid}{'-exact' * (int8 is False)}", build)
