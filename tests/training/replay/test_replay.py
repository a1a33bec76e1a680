import numpy as np
import polars as pl
import pytest

from clickprior.arrays import join
from clickprior.counts import cells
from clickprior.counts.keys import AD, Keys, with_builtins
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior_training.config import load_config, parse_config
from clickprior_training.logs import sorted_log
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.predict import predict
from clickprior_training.replay.replay import Replay
from clickprior_training.train import train


def replayed(config, size=10_000):
    log, fields = SortedLog(LogReader(config)), config.fields
    keys = Keys(with_builtins(config.keys), fields.viewer_side, fields.ad_side)
    return join(list(Replay(log, keys, config.counts.delay_seconds).windows(0, log.size, size)))


def predicted(path, trained):
    with borrowed(ModelStore(str(trained[0] / "model_store"))) as model:
        predict(load_config(path), model, path.parent / "scores.parquet")
    return pl.read_parquet(path.parent / "scores.parquet")["score"].to_numpy()


@pytest.mark.parametrize(
    ("delay", "shown", "clicks"),
    [(60, [0, 0, 0, 2, 4, 4], [0, 0, 0, 1, 1, 2]), (0, [0, 0, 2, 3, 4, 5], [0, 0, 1, 1, 2, 2])],
)
def test_a_row_sees_only_what_had_arrived(tmp_path, delay, shown, clicks):
    (tmp_path / "log.csv").write_text("t,ct,y,ad\n0,,1,a\n0,100,1,a\n59,,0,a\n60,,0,a\n159,,0,a\n160,,0,a\n")
    log = {"path": str(tmp_path / "log.csv"), "time": "t", "click_time": "ct", "label": "y"}
    counts = replayed(
        parse_config({"log": log, "ad": {"id": "ad"}, "counts": {"delay_seconds": delay}})
    ).readings.counts
    assert counts[:, AD, cells.IMPRESSIONS].tolist() == shown
    assert counts[:, AD, cells.CLICKS].tolist() == clicks


def test_chunk_size_and_row_order_change_no_feature(log, tmp_path, monkeypatch):
    rows = log.rows.unique("time", maintain_order=True).head(6000)
    whole = replayed(load_config(log.part(tmp_path / "sorted", rows)))
    monkeypatch.setattr(sorted_log, "RUN_ROWS", 1024)
    pieces = replayed(load_config(log.part(tmp_path / "shuffled", rows.sample(fraction=1, shuffle=True, seed=0))), 37)
    for expected, found in zip(whole.readings, pieces.readings, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_predict_keeps_the_logs_row_order(log, trained, tmp_path):
    rows = log.rows.unique("time", maintain_order=True).head(3000)
    order = np.random.default_rng(0).permutation(rows.height)
    expected = predicted(log.part(tmp_path / "sorted", rows), trained)[order]
    np.testing.assert_allclose(predicted(log.part(tmp_path / "shuffled", rows[order]), trained), expected, atol=1e-6)


def test_a_label_changes_no_score_before_it_could_be_known(log, trained, tmp_path):
    rows = log.rows.head(6000)
    flipped = pl.col("row").is_between(4000, 4000)
    changed = rows.with_columns(clicked=pl.when(flipped).then(1 - pl.col("clicked")).otherwise("clicked"))
    moved = predicted(log.part(tmp_path / "a", rows), trained) != predicted(log.part(tmp_path / "b", changed), trained)
    too_soon = (rows["time"] < rows["time"][4000] + 60).to_numpy()
    assert not moved[too_soon].any()
    assert moved[~too_soon].any()


def test_random_labels_cannot_be_learnt(log, tmp_path):
    rows = log.rows.with_columns(clicked=np.random.default_rng(0).integers(2, size=log.rows.height), click_time=None)
    metrics = train(load_config(log.part(tmp_path, rows)), ModelStore(str(tmp_path / "models"))).metrics
    assert metrics.slices["all"].auc == pytest.approx(0.5, abs=0.025)
