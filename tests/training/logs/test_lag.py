import numpy as np
import polars as pl
import pytest

from clickprior.models.model_store import ModelStore
from clickprior_training.config import parse_config
from clickprior_training.logs.changing import warn_of_changing_columns
from clickprior_training.logs.lag import Bins, complete_bins, drop_lagging_tail
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.train import train

AGE = np.linspace(1, 0, 1000)
"""Of each bin, as a share of the log."""


def shares_kept(rows, rates, draws=5):
    random, sizes = np.random.default_rng(0), np.full(1000, rows // 1000)
    return np.array([complete_bins(Bins(sizes, random.binomial(sizes, rates))) / 1000 for _ in range(draws)])


@pytest.mark.parametrize(("rows", "rate"), [(1000, 0.05), (30_000, 0.05), (30_000, 0.002), (10_000_000, 0.002)])
def test_ordinary_logs_are_left_whole(rows, rate):
    for shape in (1, 1 + 0.5 * np.sin(40 * AGE), 0.5 + AGE / 2, np.where(AGE < 0.1, 0.5, 1)):
        assert (shares_kept(rows, rate * shape) == 1).all()


@pytest.mark.parametrize("tail", [0.1, 1 / 3])
@pytest.mark.parametrize(("rows", "rate"), [(30_000, 0.05), (1_000_000, 0.002)])
def test_a_tail_is_found_whether_clicks_stop_or_fade(tail, rows, rate):
    assert shares_kept(rows, rate * (tail < AGE)) == pytest.approx(1 - tail, abs=0.005)
    assert shares_kept(rows, rate * (AGE / tail).clip(0, 1)) == pytest.approx(1 - tail, abs=0.4 * tail)


def config_for(folder, columns, log, **sections):
    pl.DataFrame(columns).write_parquet(path := folder / "log.parquet")
    return parse_config({"log": {"path": str(path), "label": "y", **log}, **sections})


@pytest.mark.parametrize("log", [{}, {"time": "t"}])
def test_rows_sorted_by_label_are_no_lag(tmp_path, log):
    days = {"t": 1_700_000_000 + 86_400 * (np.arange(6000) // 2000), "y": np.arange(6000) % 2000 < 200}
    drop_lagging_tail(rows := SortedLog(LogReader(config_for(tmp_path, days, log))))
    assert rows.size == 6000


def test_train_leaves_the_tail_out_and_says_so(tmp_path, caplog):
    row = np.arange(4000)
    columns = {"t": 1_700_000_000 + row, "y": (row % 10 == 9) & (row < 3600), "site": row % 3}
    config = config_for(tmp_path, columns, {"time": "t"}, context={"categories": ["site"]}, training={"max_epochs": 1})
    metrics = train(config, ModelStore(str(tmp_path / "models"))).metrics
    assert "The newest 400 rows, from 2023-11-14 23:13:20 UTC on" in caplog.text
    assert sum(metrics.rows.values()) == 3600
    assert metrics.slices["all"].calibration == pytest.approx(1, abs=0.1)


def test_columns_that_change_from_row_to_row_are_pointed_out(tmp_path, caplog):
    random, row = np.random.default_rng(0), np.arange(2000)
    columns = {"y": row % 2, "ad": row % 20, "user": row % 33, "bid": random.random(2000)}
    columns |= {"price": row % 20 + row // 700, "age": row % 33, "device": random.integers(2, size=2000)}
    ad, user = {"id": "ad", "numbers": ["bid", "price"]}, {"id": "user", "categories": ["age", "device"]}
    config = config_for(tmp_path, columns, {}, ad=ad, user=user)
    warn_of_changing_columns(config, *LogReader(config))
    of_user, of_ad = caplog.messages
    assert "'device'" in of_user and "[context]" in of_user
    assert "'bid'" in of_ad and "[pair]" in of_ad
