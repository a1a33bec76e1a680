"""Pair fields, positions and the calendar, from a log to a version's scores."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

from clickprior.arrays import join, take
from clickprior.errors import InputError
from clickprior.features.calendar import hours_of_week
from clickprior.models.loader import borrowed
from clickprior.models.model import Model
from clickprior.models.model_store import ModelStore
from clickprior.models.positions import SlotTerms
from clickprior_training.config import parse_config
from clickprior_training.evaluate.evaluation import Metrics
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.replay import survey
from clickprior_training.replay.replay import Window
from clickprior_training.replay.scoring import replayed, scores
from clickprior_training.train import train

ZONE, START, DAY = "Asia/Kolkata", 1_700_000_000, 86_400
LOG = {"path": "log.csv", "label": "y", "time": "t"}


class Trained(NamedTuple):
    log: pl.DataFrame
    model: Model
    window: Window
    metrics: Metrics

    def scores(self, placed):
        return next(scores(self.model, [self.window], placed=placed))[1]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, random, size = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0), 20_000
    time = np.sort(random.uniform(START, START + 8 * DAY, size))
    evening = hours_of_week(time, ZONE) % 24 >= 18
    slot, bid, exact = random.integers(1, 5, size), random.normal(size=size), random.random(size) < 0.5
    truth = expit(-1.2 - 0.5 * slot + 0.8 * bid + 0.6 * exact + evening)
    columns = {"t": time, "slot": slot, "bid": bid, "exact": exact, "evening": evening, "truth": truth}
    columns |= {"user": random.integers(300, size=size), "ad": random.integers(40, size=size)}
    columns |= {"site": random.choice(["a", "b", "c", ""], size), "terms": random.choice(["x", "x|y", "y|z|w"], size)}
    log = pl.DataFrame(columns | {"y": random.random(size) < truth})
    log.write_parquet(folder / "log.parquet")
    sections = {
        "log": LOG | {"path": str(folder / "log.parquet"), "position": "slot", "time_zone": ZONE},
        "user": {"id": "user"},
        "ad": {"id": "ad"},
        "context": {"categories": ["site"]},
        "pair": {"numbers": ["bid"], "categories": ["exact"], "lists": {"terms": "|"}},
        "training": {"max_epochs": 1},
    }
    config, models = parse_config(sections), ModelStore(str(folder / "models"))
    metrics = train(config, models).metrics
    with borrowed(models) as model:
        window = join(list(replayed(model, SortedLog(LogReader(config)), range(size), 60)))
        yield Trained(log, model, window, metrics)


@pytest.mark.parametrize("group", [pl.col("slot"), pl.col("evening"), pl.col("exact"), pl.col("bid") > 0], ids=str)
def test_scores_are_right_in_each_group(trained, group):
    scored = trained.log.with_columns(score=trained.scores(placed=True))
    ratios = scored.group_by(group).agg(ratio=pl.col("score").sum() / pl.col("truth").sum())["ratio"]
    assert ratios.to_list() == pytest.approx([1] * len(ratios), abs=0.1)


def test_a_slots_term_is_added_to_the_logit_of_the_average_slot(trained):
    terms, average = np.array(trained.model.manifest.position_terms), trained.scores(placed=False)
    assert len(terms) == 5 and terms[0] == terms[1]  # the log's slots start at 1
    assert trained.scores(placed=True) == pytest.approx(expit(logit(average) + terms[trained.log["slot"]]), abs=1e-6)
    assert average.mean() == pytest.approx(trained.log["truth"].mean(), rel=0.06)


def test_later_slots_read_as_the_last_and_no_terms_change_nothing():
    halves, positions = np.full(3, 0.5, np.float32), np.array([-1, 1, 1_000_000])
    assert SlotTerms([1.0, -np.log(3)]).place(halves, positions).tolist() == [0.5, 0.25, 0.25]
    assert SlotTerms([]).place(halves, positions).tolist() == [0.5] * 3


def test_pair_values_are_read_from_the_ads_object(trained):
    side = trained.model.features.pair_side
    sent = side.read([{"ad": row} for row in trained.log.head(50).iter_rows(named=True)])
    for found, logged in zip(sent, take(trained.window.rows.pair, slice(50)), strict=True):
        np.testing.assert_array_equal(found, logged)
    assert list(map(str, side.columns)) == ["pair.exact", "pair.bid", "pair.terms"]
    missing = side.missing_in(side.read([{"ad": {"bid": 0}}, {"ad": {"exact": False, "terms": "x"}}]))
    assert missing.tolist() == [[True, False, True], [False, True, False]]


def test_the_version_describes_its_inputs(trained):
    shares = trained.model.manifest.missing_shares
    assert (shares["pair.bid"], shares["context.site"]) == (0, pytest.approx(0.25, abs=0.02))
    assert list(trained.metrics.importance)[:2] == ["pair.bid", "hour"]


@pytest.mark.parametrize(
    ("days", "step", "context", "parts"),
    [
        (2, 600, [], []),
        (6, 600, [], ["hour"]),
        (28, 600, [], ["hour", "weekday"]),
        (28, 600, ["hour"], ["weekday"]),
        (28, DAY, [], ["weekday"]),
    ],
)
def test_the_calendar_is_read_where_the_log_can_teach_it(days, step, context, parts):
    config = parse_config({"log": LOG, "context": {"categories": context}})
    assert survey.learnable_calendar(config, np.arange(START, START + days * DAY, step)).parts == parts


def test_times_without_a_zone_are_in_the_logs(tmp_path):
    times = ["2024-01-01 01:00", "2024-01-01T00:00:00Z", "2024-01-01 02:00+02:00", "1704067200"]
    times += ["2024-03-31 02:30", "2024-10-27 02:30"]  # the clocks skip the one, and pass the other twice
    pl.DataFrame({"t": times, "y": 1}).write_csv(tmp_path / "log.csv")
    (rows,) = LogReader(parse_config({"log": LOG | {"path": str(tmp_path / "log.csv"), "time_zone": "Europe/Paris"}}))
    assert rows.time.tolist() == [1704067200] * 4 + [1711848600, 1729989000]
    assert (hours_of_week(rows.time, "Europe/Paris") % 24).tolist() == [1, 1, 1, 1, 3, 2]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"log": LOG | {"time_zone": "Paris"}}, "time_zone: must be an IANA time zone.*not 'Paris'"),
        ({"pair": {"categories": ["match"]}, "counts": {"keys": [["match"]]}}, "'match' is in .pair."),
        ({"pair": {"numbers": ["bid"]}, "ad": {"numbers": ["bid"]}}, "both have 'bid'"),
    ],
)
def test_a_wrong_config_says_why(sections, message):
    with pytest.raises(InputError, match=message):
        parse_config({"log": LOG} | sections)
