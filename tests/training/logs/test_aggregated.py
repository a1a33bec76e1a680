"""A row that counts impressions and clicks means what as many single rows would."""

import time

import numpy as np
import polars as pl
import pytest

from clickprior.arrays import join
from clickprior.errors import InputError
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior_training.backfill import backfill
from clickprior_training.config import parse_config
from clickprior_training.evaluate import gate
from clickprior_training.evaluate.evaluation import Predictions, measure
from clickprior_training.history.status import status
from clickprior_training.logs.aggregated import pooled
from clickprior_training.logs.reader import LogReader
from clickprior_training.predict import predict
from clickprior_training.train import train
from tests.conftest import settings_in
from tests.support.logs import totals

THEN = 1_700_000_000


def config_for(folder, log=None, **columns):
    pl.DataFrame(columns).write_csv(folder / "report.csv")
    keys = {"path": str(folder / "report.csv"), "label": "clicks", "impressions": "shown", "time": "time"}
    return parse_config({"log": keys | (log or {}), "ad": {"id": "ad"}, "context": {"categories": ["site"]}})


def report(folder, shown, clicks):
    sites = [f"s{row}" for row in range(len(shown))]
    return config_for(folder, time=[THEN] * len(shown), ad="a", site=sites, shown=shown, clicks=clicks)


def test_a_row_is_its_clicks_and_its_other_impressions(tmp_path):
    rows = join(list(LogReader(report(tmp_path, shown=[100, 7, 3, 0], clicks=[4, None, 3, 0]))))
    assert list(zip(rows.label, rows.weight, strict=True)) == [(1, 4), (0, 96), (0, 7), (1, 3), (0, 0)]
    _, together = pooled(rows)
    np.testing.assert_allclose([together.label, together.weight], [[0.04, 0, 1, 0], [100, 7, 3, 0]])


@pytest.mark.parametrize(
    ("shown", "clicks", "message"),
    [(3, 4, "'clicks'.*more than"), (-1, 0, "'shown'.*not a count"), (10, 0.5, "'clicks'.*not a count")],
)
def test_counts_that_cannot_be_are_refused(tmp_path, shown, clicks, message):
    with pytest.raises(InputError, match=f"line 2, column {message}"):
        list(LogReader(report(tmp_path, [shown], [clicks])))


def test_the_store_has_every_impression_and_follows_a_later_report(tmp_path):
    settings = settings_in(tmp_path)
    backfill(report(tmp_path, shown=[1000, 50, 10], clicks=[20, 0, 1]), settings)
    assert totals(settings) == (1060, 21)
    backfill(report(tmp_path, shown=[1200, 60, 10], clicks=[25, 2, 1]), settings)
    assert totals(settings) == (1270, 28)
    backfill(report(tmp_path, shown=[1200, 60, 10], clicks=[25, 0, 1]), settings)
    assert totals(settings) == (1270, 26) == status(settings)[:2]


def test_a_restated_row_is_not_counted_twice_though_a_field_has_moved(tmp_path):
    settings, columns = settings_in(tmp_path), {"time": THEN + np.arange(20), "ad": "a", "shown": 100, "clicks": 1}
    backfill(config_for(tmp_path, **columns, site=["s"] * 20), settings)
    backfill(config_for(tmp_path, **columns, site=["s"] * 19 + ["t"]), settings)
    assert totals(settings) == (2000, 20)
    with pytest.raises(InputError, match="--overlap"):
        backfill(config_for(tmp_path, **columns, site=["another"] * 20), settings)


def test_metrics_and_the_gate_see_single_impressions():
    random = np.random.default_rng(0)
    rates, shown = random.uniform(0.05, 0.3, 200), random.integers(50, 150, 200)
    clicks = random.binomial(shown, rates)
    weight, label = np.stack([clicks, shown - clicks], axis=1).ravel(), np.tile([1.0, 0.0], 200)
    users, ads = np.arange(400, dtype=np.uint64) // 8 + 1, np.arange(400, dtype=np.uint64) // 2
    counted = Predictions(label, weight.astype(float), rates.repeat(2), users, ads)
    single = Predictions(*(column.repeat(weight) for column in counted))._replace(weight=np.ones(weight.sum()))
    assert measure(counted).model_dump(exclude={"rows"}) == pytest.approx(measure(single).model_dump(exclude={"rows"}))

    def flat(predictions):
        return predictions._replace(probability=np.full_like(predictions.probability, rates.mean()))

    by_rows, by_impressions = gate.judge(counted, flat(counted), aggregated=True), gate.judge(single, flat(single))
    assert by_rows.passes and by_rows.clicks == clicks.sum()
    assert by_rows.worst_case == pytest.approx(by_impressions.worst_case)


def test_a_model_learns_the_rates_and_scores_each_row_once(tmp_path):
    random, size = np.random.default_rng(0), 3000
    ads, sites = random.integers(30, size=size), random.integers(4, size=size)
    rates, shown = random.uniform(0.005, 0.02, 30)[ads] * (1 + sites), random.integers(10**4, 10**6, size)
    clicks = random.binomial(shown, rates)
    config = config_for(tmp_path, time=THEN + 300 * np.arange(size), ad=ads, site=sites, shown=shown, clicks=clicks)
    train(config, models := ModelStore(str(tmp_path / "models")))
    with borrowed(models) as model:
        assert predict(config, model, tmp_path / "out.parquet", keep=["shown"]) == size
    scored = pl.read_parquet(tmp_path / "out.parquet")
    assert scored["shown"].cast(int).to_list() == shown.tolist()
    assert np.median(np.abs(np.log(scored["score"].to_numpy() / rates))[-600:]) < 0.1


def test_a_recent_log_in_local_time_needs_its_zone(tmp_path):
    in_tokyo = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(time.time() + 9 * 3600))
    columns = {"time": [in_tokyo], "ad": "a", "site": "s", "shown": 5, "clicks": 0}
    with pytest.raises(InputError, match=r"line 2, column 'time'.*in the future.*time_zone"):
        list(LogReader(config_for(tmp_path, **columns)))
    (rows,) = LogReader(config_for(tmp_path, {"time_zone": "Asia/Tokyo"}, **columns))
    assert time.time() - 600 < rows.time[0] <= time.time()
