"""Retraining in the long run: its cost as the history grows, and its model after many days."""

import re
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import typer
from scipy.special import xlogy

from clickprior.cli import console
from clickprior.counts.keys import with_builtins
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings
from clickprior_training.config import Config, load_config
from clickprior_training.demo.simulator import CONFIG, DAY, Simulator, World
from clickprior_training.history import counting, updating
from clickprior_training.history.table import History
from clickprior_training.predict import predict
from clickprior_training.retrain import Options, retrain
from clickprior_training.train import train

FIRST_DAYS, JUDGED_DAYS = 14, 2
app = typer.Typer(help=__doc__)


def _settings(home: Path) -> Settings:
    return Settings(model_store=f"{home}/model_store", data_dir=home / "data", redis_url=None, event_log=None)


def _export(config: Config, rows: pl.LazyFrame, path: Path) -> Config:
    rows.sink_parquet(path)
    return config.changed({"log": {"path": str(path)}})


@app.command()
def cost(short: int = 1_000_000, long: int = 30_000_000, new: int = 100_000, users: int = 20_000) -> None:
    """Time retrainings on NEW rows, after a history of SHORT rows and one of LONG rows. All have the same ids."""
    rounds = 3
    world = World(rows=long + rounds * new, users=users, days=30, ad_life_days=3000)
    with TemporaryDirectory() as name:
        scratch = Path(name)
        config = load_config(Simulator(world).write(scratch))
        rows = pl.scan_parquet(config.required_log.paths)
        pasts = {
            size: _export(config, rows.slice(long - size, size), scratch / f"{size}.parquet") for size in (short, long)
        }
        train(pasts[short], ModelStore(str(scratch / "model_store")))
        for size, past in pasts.items():
            shutil.copytree(scratch / "model_store", scratch / str(size) / "model_store")
            history = updating.update(_settings(scratch / str(size)), past).history
            counting.keep_up(history, with_builtins(config.keys))  # as a backfill does

        table = []
        for number in range(rounds):
            latest = _export(config, rows.slice(long + number * new, new), scratch / f"new-{number}.parquet")
            seconds = []
            for size in pasts:
                started = time.perf_counter()
                outcome = retrain(_settings(scratch / str(size)), latest, Options(force=True))
                seconds.append(time.perf_counter() - started)
                console.say(f"After {size:,} rows: {outcome.summary} {' '.join(outcome.refusals)}")
            table.append([str(number + 1), *(f"{each:.1f}" for each in seconds), f"{seconds[1] / seconds[0]:.2f}"])
    console.table(["Retraining", f"Seconds after {short:,} rows", f"After {long:,}", "Ratio"], table)


def _turning_over(world: World, user_life_days: float) -> pl.DataFrame:
    """Rows with all their attributes. Each user leaves after a while, and a new id takes their place."""
    simulator = Simulator(world)
    users = simulator.users.with_columns(phase=np.random.default_rng(world.seed).random(world.users))
    rows = pl.concat(simulator.impressions()).join(users, "user_id").join(simulator.ads, "ad_id").sort("time")
    days = (pl.col("time") - simulator.start_time) / DAY
    generation = (days / user_life_days + pl.col("phase")).cast(pl.Int32)
    return rows.with_columns(user_id=pl.format("{}-{}", "user_id", generation), day=days.cast(pl.Int32) - FIRST_DAYS)


def _expected_log_loss(config: Config, models: ModelStore, rows: pl.DataFrame, day: int, scratch: Path) -> float:
    """Of the live version on the next days, against the true probabilities, which takes out the clicks' noise."""
    known = rows.filter(pl.col("day") < day + JUDGED_DAYS)
    with borrowed(models) as model:
        predict(_export(config, known.lazy(), scratch / "judged.parquet"), model, scratch / "scores.parquet")
    judged = known.hstack(pl.read_parquet(scratch / "scores.parquet")).filter(pl.col("day") >= day)
    truth, scores = judged["probability"].to_numpy(), judged["score"].to_numpy().astype(float)
    return float(-np.mean(xlogy(truth, scores) + xlogy(1 - truth, 1 - scores)))


def _sizes(settings: Settings, config: Config) -> list[str]:
    with borrowed(ModelStore(settings.model_store)) as model:
        tokens = len(model.features.vocabulary.entries()[0])
        model_bytes = sum(path.stat().st_size for path in model.folder.iterdir())
    counts = counting.all_counts(History.of(settings), with_builtins(config.keys))
    _, cells = counts.records.cells(counts.records.names())
    return [f"{tokens:,}", f"{model_bytes / 1e6:.2f}", f"{len(cells):,}", f"{cells.sum():,}"]


@app.command()
def days(
    days: int = 60,
    daily_rows: int = 3000,
    users: int = 1500,
    user_life_days: float = 15,
    every: int = 20,
    seed: int = 0,
) -> None:
    """Retrain each day, and EVERY so many days compare with a model that is trained afresh on all the rows."""
    span = FIRST_DAYS + days + JUDGED_DAYS
    world = World(rows=daily_rows * span, users=users, ads=20 * span, days=span, drift=0.05, seed=seed)
    rows, table, promoted = _turning_over(world, user_life_days), [], 0
    with TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "clickprior.toml").write_text(re.sub(r"table = .*\n", "", CONFIG))
        config, settings = load_config(scratch / "clickprior.toml"), _settings(scratch)
        retrain(settings, _export(config, rows.lazy().filter(pl.col("day") < 0), scratch / "first.parquet"))
        shutil.copytree(settings.model_store, frozen := scratch / "frozen")
        for day in range(1, days + 1):
            outcome = retrain(settings, _export(config, rows.lazy().filter(day=day - 1), scratch / f"{day}.parquet"))
            promoted += outcome.version is not None
            console.say(f"Day {day}: {outcome.summary} {' '.join(outcome.refusals)}")
            if day % every and day < days:
                continue
            fresh = scratch / f"fresh-{day}"
            train(
                _export(config, rows.lazy().filter(pl.col("day") < day), scratch / "all.parquet"),
                ModelStore(str(fresh)),
            )
            own, rival, first = (
                _expected_log_loss(config, ModelStore(str(store)), rows, day, scratch)
                for store in (settings.model_store, fresh, frozen)
            )
            losses = [f"{rival:.5f}", f"{own / rival - 1:+.2%}", f"{first / rival - 1:+.2%}"]
            table.append([str(day), str(promoted), *losses, *_sizes(settings, config)])
            console.say(" ".join(table[-1]))
    losses = ["Fresh log loss", "Retrained", "Never retrained"]
    console.table(["Day", "Promoted", *losses, "Tokens", "Model MB", "Store records", "Store cells"], table)


if __name__ == "__main__":
    app()
