"""Upworthy's newest tests as bandits, all played side by side through one `Scorer`."""

import itertools
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import polars as pl

from clickprior.arrays import Array
from clickprior.counts.counting import Counts, Events
from clickprior.counts.keys import Keys, sides_for, with_builtins
from clickprior.models.model_store import ModelStore
from clickprior.schemas import MAX_ADS
from clickprior.scorer import Scorer
from clickprior.settings import Settings
from clickprior.store import totals, with_store
from clickprior.store.base import ANYTHING, CompareAndSet
from clickprior.store.metadata import amend
from clickprior_training.config import Config
from clickprior_training.train import train

BUDGETS = (5000, 200_000)
"""Impressions for each test. The last takes a day."""
FIRST_BATCH, GROWTH, DRAWS = 50, 1 / 8, 10
"""Feedback comes after 50 impressions, or an eighth of those so far. A batch is shared out by this many requests."""


class Tests(NamedTuple):
    ads: list[dict[str, object]]  # test by test
    test: Array  # of each
    truth: Array
    start_time: float

    def rates(self) -> list[Array]:
        return np.split(self.truth, np.flatnonzero(np.diff(self.test)) + 1)


def batch_ends() -> list[int]:
    ends = [0]
    for budget in BUDGETS:
        while ends[-1] < budget:
            ends.append(min(ends[-1] + max(FIRST_BATCH, int(ends[-1] * GROWTH) // DRAWS * DRAWS), budget))
    return ends


def prepare(config: Config, folder: Path) -> Tests:
    """Train on the older four fifths of the tests, and return the rest."""
    assert config.log
    arms = pl.read_parquet(config.log.paths[0]).with_columns(began=pl.col("time").min().over("test"))
    arms = arms.sort("began", "test").with_columns(number=pl.col("test").rle_id())
    is_older = pl.col("number") < 0.8 * arms["test"].n_unique()
    arms.filter(is_older).write_parquet(folder / "older.parquet")
    older = config.changed({"log": {"path": str(folder / "older.parquet")}, "counts": {"keys": [["test"]]}})
    train(older, ModelStore(str(folder / "models")))
    newer = arms.filter(~is_older)
    test = (newer["number"] - newer["number"][0]).to_numpy().astype(int)
    ads = newer.select(*config.fields.ad.names, id=pl.col("arm").cast(pl.String)).to_dicts()
    return Tests(
        ads, test, _shrunk(test, newer["impressions"].to_numpy(), newer["clicks"].to_numpy()), newer["time"][0]
    )


def _shrunk(test: Array, shown: Array, clicks: Array) -> Array:
    """Each arm's rate, drawn towards its test's as far as chance explains the differences within tests."""
    rate = ((np.bincount(test, clicks) + 0.5) / np.bincount(test, shown))[test]
    expected, free = shown * rate, 1 - shown / np.bincount(test, shown)[test]
    variance = ((clicks - expected) ** 2 / expected - free).sum() / (expected * free).sum()
    found: Array = (clicks + 1 / variance) / (shown + 1 / (variance * rate))
    return found


def play(tests: Tests, folder: Path, explore: bool) -> Array:
    """[budgets, tests]: the clicks that the arms which were shown are expected to get."""
    random, ids = np.random.default_rng(0), [str(ad["id"]) for ad in tests.ads]
    settings = Settings(model_store=str(folder / "models"), data_dir=Path(mkdtemp(dir=folder)))
    feedback, earned, found = Feedback(settings, tests), np.zeros(len(ids)), []
    firsts = np.unique(tests.test, return_index=True)[1]
    # A worker keeps counts for a second of the real clock, in which this plays many batches.
    with patch("clickprior.scoring.lookup.FRESH_SECONDS", 0), Scorer(settings.model_store, settings.data_dir) as scorer:
        assert len(ids) <= MAX_ADS
        scorer.put_ads(tests.ads)
        for start, stop in itertools.pairwise(batch_ends()):
            time, shown = tests.start_time + 86_400 * start / BUDGETS[-1], np.zeros(len(ids), int)
            for _ in range(requests := DRAWS if explore else 1):
                answer = scorer.score({}, ids, timestamp=time, explore=explore)
                order = np.lexsort((random.random(len(ids)), np.negative(answer.draws or answer.scores), tests.test))
                shown[order[firsts]] += (stop - start) // requests
            feedback.add(time, shown, random.binomial(shown, tests.truth))
            earned += shown * tests.truth
            if stop in BUDGETS:
                found.append(np.bincount(tests.test, earned))
    return np.array(found)


class Feedback:
    """Counts an arm's batch as one weighted event, as an aggregated log's row is. One by one they would take hours."""

    def __init__(self, settings: Settings, tests: Tests) -> None:
        keys = with_builtins([["ad.test"]])
        self._settings, self._generation = settings, with_store(settings, lambda store: amend(store, keys)).names
        sides = sides_for(keys)
        self._counts = Counts(Keys(keys, *sides))
        records = [{"user": {}, "context": {}, "ad": ad} for ad in tests.ads]
        self._cells = self._counts.keys.cells(*(side.read(records, stored=True).tokens for side in sides))

    def add(self, time: float, shown: Array, clicks: Array) -> None:
        cells, nobody = self._cells[shown > 0], np.zeros(np.count_nonzero(shown), np.uint64)
        events = Events(np.full(len(cells), time), 1.0 * shown[shown > 0], 1.0 * clicks[shown > 0], nobody, cells)
        self._counts.count(events)
        names = np.unique(cells[cells != 0])
        records = self._generation.records(np.append(names, np.uint64(totals.TOTAL)))
        contents = [*self._counts.records.packed(names), totals.as_record(totals.TRAFFIC.like(self._counts.total))]
        updates = [CompareAndSet(name, ANYTHING, content) for name, content in zip(records, contents, strict=True)]
        with_store(self._settings, lambda store: store.commit(updates))
