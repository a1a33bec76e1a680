"""A simulated world's last days, in which a model that is never retrained picks the ad for every visit."""

from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import numpy as np
import polars as pl
from tests.support.logs import Log

from clickprior.arrays import Array
from clickprior.models.model_store import ModelStore
from clickprior.schemas import Click, Impression
from clickprior.scorer import Scorer
from clickprior.settings import Settings
from clickprior_training.backfill import backfill
from clickprior_training.config import load_config
from clickprior_training.demo.simulator import DAY, Occasions, Simulator, World
from clickprior_training.train import train

LIVE_DAYS, BATCH_VISITS = 6, 200
STAGES = (0, 50, 500)
"""Coverage is told apart for new ads with at least this many impressions."""


class Played(NamedTuple):
    clicks: float  # expected, of the ads that were shown
    scores: float  # their sum
    even_clicks: float  # had every running ad had the same share
    fresh_calibration: float  # score over truth where the user had not just seen the ad
    coverage: Array  # [stages, 3]: how often a new ad's true rate lay in its interval, among its draws, and at all


class Market:
    def __init__(self, world: World, every: int, folder: Path) -> None:
        """One in `every` of the last days' visits is played."""
        self.simulator, self.log, self.folder = Simulator(world), Log(folder / "log", world), folder
        is_live = pl.col("time") >= world.end_time - LIVE_DAYS * DAY
        past, self.visits = self.log.rows.filter(~is_live), self.log.rows.filter(is_live).gather_every(every)
        self.config = load_config(self.log.part(folder / "past", past))
        self.is_new = ~self.simulator.ads["ad_id"].is_in(past["ad_id"].implode()).to_numpy()
        train(self.config, ModelStore(str(folder / "models")))

    def play(self, explore: bool) -> Played:
        settings = Settings(model_store=str(self.folder / "models"), data_dir=Path(mkdtemp(dir=self.folder)))
        backfill(self.config, settings)
        world, random = self.simulator.world, np.random.default_rng(0)
        last_ads, shown = np.full((world.users, 4), -1), np.zeros(world.ads, int)
        sums, coverage = np.zeros(5), np.zeros((len(STAGES), 3))
        with Scorer(settings.model_store, settings.data_dir) as scorer:
            scorer.put_ads(self.simulator.ads.rename({"ad_id": "id"}).to_dicts())
            for visits in self.visits.iter_slices(BATCH_VISITS):
                time, each = visits["time"][0], np.arange(len(visits))
                ads = np.flatnonzero(self.simulator.alive(time))
                ids = [f"a{ad}" for ad in ads]
                answers = [
                    scorer.score(ads=ids, timestamp=row["time"], explore=explore, **self.log.viewer(row))
                    for row in visits.iter_rows(named=True)
                ]
                scores = np.array([answer.scores for answer in answers])
                draws = np.array([answer.draws or answer.scores for answer in answers])
                picks, users = draws.argmax(axis=1), visits["user_id"].str.slice(1).cast(int).to_numpy()
                columns = users, *visits.select("site", "slot", "hour").to_numpy().T, random.normal(0, 0.3, len(each))
                fatigue = (last_ads[users][:, None] == ads[:, None]).sum(axis=2)
                occasions = Occasions(*(column[:, None] for column in columns))
                truth = self.simulator.probabilities(occasions, ads, fatigue, time)

                events: list[Impression | Click] = []
                for answer, pick, name, rate in zip(answers, picks, visits["row"], truth[each, picks], strict=True):
                    events.append(impression := answer.impression(pick, f"v{name}"))
                    if random.random() < rate:
                        events.append(Click(type="click", id=impression["id"], timestamp=impression["timestamp"]))
                why = scorer.explain({}, ids, timestamp=time)
                scorer.send(events)

                intervals = np.array([ad.interval for ad in why.ads]).T / why.scores
                bounds = intervals, np.quantile(draws / scores, [0.05, 0.95], axis=0)
                ratios, stages = truth.sum(axis=0) / scores.sum(axis=0), np.digitize(shown[ads], STAGES) - 1
                tallies = np.column_stack([*((low <= ratios) & (ratios <= high) for low, high in bounds), ads >= 0])
                np.add.at(coverage, stages, tallies * self.is_new[ads, None])
                picked, is_fresh = np.array([truth[each, picks], scores[each, picks]]), fatigue[each, picks] == 0
                sums += *picked.sum(axis=1), truth.mean(axis=1).sum(), *(picked @ is_fresh)
                np.add.at(shown, ads[picks], 1)
                last_ads[users, random.integers(4, size=len(each))] = ads[picks]
        clicks, scored, even_clicks, fresh_clicks, fresh_scored = sums.tolist()
        return Played(clicks, scored, even_clicks, fresh_scored / fresh_clicks, coverage)
