"""Traffic that is unlike a model's training log, through the product's own scorer and `predict`."""

import shutil
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import polars as pl

from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior.scorer import Scorer
from clickprior.settings import Settings
from clickprior_training.backfill import backfill
from clickprior_training.config import load_config
from clickprior_training.demo.simulator import DAY
from clickprior_training.predict import predict
from clickprior_training.train import train
from tests.support.logs import CONTEXT, Log

STRANGERS = 200


def scores_after_training(trained_on, scored, folder):
    """`predict`'s scores for the config `scored`."""
    models = ModelStore(mkdtemp(dir=folder))
    train(trained_on, models)
    with borrowed(models) as model:
        predict(scored, model, folder / "scores.parquet")
    return pl.read_parquet(folder / "scores.parquet")["score"]


def after_tenfold_growth(config, rows, folder):
    """Mean score over click rate on all the rows, for a model that learnt from a tenth of their users."""
    users = rows[config.user.id].unique(maintain_order=True).sample(fraction=0.1, seed=0)
    rows.filter(pl.col(config.user.id).is_in(users.implode())).write_parquet(folder / "tenth.parquet")
    tenth = config.changed({"log": {"path": str(folder / "tenth.parquet")}})
    return scores_after_training(tenth, config, folder).mean() / rows[config.log.label].mean()


def left_alone(world, folder, days=7):
    """Mean score over mean true probability in the world's last days, for a model that learnt the days before."""
    log, later = Log(folder / "log", world), pl.col("time") >= world.end_time - days * DAY
    past = load_config(log.part(folder / "past", log.rows.filter(~later)))
    rows = log.rows.with_columns(scores_after_training(past, log.config, folder)).filter(later)
    return rows["score"].mean() / rows["probability"].mean()


class Deployment:
    """A model of a simulated log, with the log's counts. Each experiment gets its own copy of those."""

    def __init__(self, world, folder):
        self.world, self.folder, self.log = world, folder, Log(folder / "log", world)
        self.usual_rate = self.log.rows["clicked"].mean()
        self.newest_ads = self.log.rows["ad_id"].reverse().unique(maintain_order=True).to_list()
        train(self.log.config, ModelStore(str(folder / "models")))
        backfill(self.log.config, Settings(model_store=str(folder / "models"), data_dir=folder / "data"))

    def scorer(self):
        copy = shutil.copytree(self.folder / "data", Path(mkdtemp(dir=self.folder), "data"))
        return Scorer(self.folder / "models", copy)

    def newcomers(self, count, name, described):
        """Viewers whom the log does not have: like its own if `described`, and else bare ids."""
        rows = self.log.rows.sample(count, seed=count).iter_rows(named=True)
        return [
            {
                "user": (self.log.users[row["user_id"]] if described else {}) | {"id": f"{name}{number}"},
                "context": {field: row[field] for field in CONTEXT if described},
            }
            for number, row in enumerate(rows)
        ]

    def for_strangers(self, scorer, ads, time, described=True):
        """Each ad's mean score."""
        viewers = self.newcomers(STRANGERS, "stranger", described)
        return np.mean([scorer.score(ads=ads, timestamp=time, **viewer).scores for viewer in viewers], axis=0)

    def popular_ad(self, ad, rate, described=True, checkpoints=(500, 2000, 8000)):
        """Its score for strangers over its rate, at each checkpoint of a day's impressions from distinct users."""
        size, ratios = checkpoints[-1], []
        times = self.world.end_time + np.arange(1, size + 1) * DAY / size
        clicked = np.diff(np.round(np.arange(size + 1) * rate)) > 0
        viewers = self.newcomers(size, "fan", described)
        with self.scorer() as scorer:
            for start, stop in zip((0, *checkpoints), checkpoints, strict=False):
                events = [{"id": number, "timestamp": times[number]} for number in range(start, stop)]
                shown = [{"type": "impression", "ad": ad, **own, **viewers[own["id"]]} for own in events]
                scorer.send(shown + [{"type": "click", **own} for own in events if clicked[own["id"]]])
                ratios.append(self.for_strangers(scorer, [ad], times[stop - 1] + 60, described)[0] / rate)
        return ratios

    def flood(self, ad, seconds_apart=1):
        """The most that one user's 300 impressions and clicks multiply an ad's score, a minute to two days later."""
        end = self.world.end_time + 300 * seconds_apart
        moments = [end + 60, end + 3600, end + 2 * DAY]
        (viewer,) = self.newcomers(1, "flooder", described=True)
        events = [{"id": number, "timestamp": end - number * seconds_apart} for number in range(300)]
        with self.scorer() as scorer:
            before = [self.for_strangers(scorer, [ad], time) for time in moments]
            scorer.send([{"type": "impression", "ad": ad, **own, **viewer} for own in events])
            scorer.send([{"type": "click", **own} for own in events])
            return np.max(np.divide([self.for_strangers(scorer, [ad], time) for time in moments], before))
