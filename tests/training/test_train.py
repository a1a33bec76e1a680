import json
import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, rel_entr
from sklearn.metrics import roc_auc_score

from clickprior.errors import InputError, ModelError
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior_training.config import load_config
from clickprior_training.evaluate import evaluation
from clickprior_training.evaluate.bootstrap import bootstrap
from clickprior_training.export import export, quantising
from clickprior_training.fit import checkpoints
from clickprior_training.fit.calibration import fit_platt
from clickprior_training.fit.choosing import fit
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.parallel import threads
from clickprior_training.predict import predict
from clickprior_training.replay import dataset
from clickprior_training.train import train
from tests.support.logs import Log, small_world
from tests.support.processes import free_port, run
from tests.training.init.test_init import KUAIRAND

QUICK = "[training]\nmax_epochs = 1\n"


def trained_on(path):
    models = ModelStore(str(path.parent / "models"))
    return train(load_config(path), models), models


def mean_score(path, models, rows):
    with borrowed(models) as model:
        predict(load_config(path), model, path.parent / "scores.parquet")
    return pl.read_parquet(path.parent / "scores.parquet")["score"][rows].mean()


def contents(models, version):
    """Of every file but the report, which names its version."""
    return models.manifest(version).checksums | {"report.html": ""}


def test_the_same_seed_gives_the_same_files_on_any_cores_and_only_the_first_goes_live(log, tmp_path, monkeypatch):
    monkeypatch.setitem(dataset.Dataset.__init__.__kwdefaults__, "kept_rows", 0)  # replayed for each pass, as if large
    monkeypatch.setattr(dataset, "WINDOW_ROWS", 700)
    path = log.part(tmp_path, log.rows.head(4000), "[training]\nmax_epochs = 2\n")
    monkeypatch.setattr(threads, "cores", lambda: 1)
    first, models = trained_on(path)
    monkeypatch.setattr(threads, "cores", lambda: 3)
    second, _ = trained_on(path)
    assert contents(models, first.version) == contents(models, second.version)
    assert models.pointer().live == first.version != second.version
    assert {name.rsplit(".", 1)[1] for name in models.manifest(first.version).checksums} == {
        "onnx",
        "npy",
        "npz",
        "json",
        "html",
    }


def test_reported_figures_come_from_weights_that_never_saw_the_test_rows(log, tmp_path):
    rows = log.rows.head(5000)
    other = rows.with_columns(clicked=pl.when(pl.col("row") >= 4000).then(pl.col("row") % 2).otherwise("clicked"))
    one, two = (
        trained_on(log.part(tmp_path / name, own, QUICK))[0].metrics for name, own in (("a", rows), ("b", other))
    )
    assert one.curve == two.curve and one.importance == two.importance
    assert one.learnt_newest == "validation and test"


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [(pl.col("clicked") == 0, InputError, "no clicks"), (pl.col("row") < 2, InputError, "too few")],
)
def test_a_log_that_cannot_train_says_why(log, tmp_path, rows, error, message):
    with pytest.raises(error, match=message):
        trained_on(log.part(tmp_path, log.rows.head(2000).filter(rows)))


def test_ten_rows_train(log, tmp_path):
    result, _ = trained_on(log.part(tmp_path, log.rows.head(10).with_columns(clicked=pl.col("row") % 2)))
    assert result.metrics.slices["all"].rows == 2


def test_a_diverged_or_wrongly_exported_model_is_not_published(log, tmp_path, monkeypatch):
    with pytest.raises(ModelError, match="no longer finite"):
        trained_on(log.part(tmp_path, log.rows.head(3000), QUICK + "learning_rate = 1e20\n"))
    monkeypatch.setattr(export, "TOLERANCE", -1)
    with pytest.raises(ModelError, match="differs"):
        trained_on(log.part(tmp_path, log.rows.head(3000), QUICK))
    assert list((tmp_path / "models").iterdir()) == []


@pytest.mark.parametrize("declared", ["negative_sample_rate", "weight"])
@pytest.mark.slow
def test_a_sampled_log_gives_scores_for_unsampled_traffic(tmp_path, declared):
    """`predict` on the whole log is the service fed every event: tests/service/test_skew.py holds the two equal."""
    full = Log(tmp_path / "full", small_world(rows=300_000, users=10_000, ads=500, drift=0.0, ad_life_days=30))
    kept = full.rows.head(270_000).filter((pl.col("clicked") == 1) | (np.random.default_rng(0).random(270_000) < 0.1))
    how = {"negative_sample_rate": 0.1} if declared == "negative_sample_rate" else {"weight": "w"}
    _, models = trained_on(full.part(tmp_path / "kept", kept.with_columns(w=10 - 9 * pl.col("clicked")), **how))
    later = slice(270_000, None)
    assert mean_score(full.path, models, later) == pytest.approx(full.rows["probability"][later].mean(), rel=0.05)


@pytest.mark.slow
def test_clicks_that_are_still_on_their_way_do_not_drag_scores_down(tmp_path):
    """Even for a model whose log had no click times, and so never showed it a late click."""
    world = small_world(rows=60_000, users=2000, days=1, drift=0.0, click_delay_seconds=300)
    late = Log(tmp_path / "late", world)
    prompt = late.part(
        tmp_path / "prompt", late.rows.with_columns(click_time=pl.col("click_time") * 0 + pl.col("time"))
    )
    _, models = trained_on(prompt)
    assert 0.95 < mean_score(late.path, models, slice(None)) / mean_score(prompt, models, slice(None)) < 1


@pytest.mark.slow
def test_effects_find_the_crosses_that_few_clicks_hide_from_the_network(tmp_path):
    world = Log(tmp_path, small_world(rows=60_000, users=100_000, ad_life_days=30, seed=5))
    truth, data = (
        world.rows["probability"][48_000:].to_numpy(),
        dataset.Dataset(world.config, SortedLog(LogReader(world.config))),
    )

    def divergence(effects):
        fitting = fit(data, world.config.changed({"model": {"effects": effects}}))
        found = evaluation.held_out(fitting.learner, data).probability
        return np.mean(rel_entr(truth, found) + rel_entr(1 - truth, 1 - found))

    assert divergence(True) < 0.96 * divergence(False)


def test_int8_is_kept_only_when_it_is_proved(log, tmp_path, monkeypatch):
    path = log.part(tmp_path, log.rows, QUICK + "[model]\nint8 = true\n")
    proved, models = trained_on(path)
    monkeypatch.setattr(quantising, "CALIBRATION_COST", 0)
    refused, _ = trained_on(path)
    assert proved.metrics.int8.startswith("int8 is on") and refused.metrics.int8.startswith("int8 is off")
    graphs = [(tmp_path / "models" / own.version / "model.onnx").read_bytes() for own in (proved, refused)]
    assert [b"QGemm" in graph for graph in graphs] == [True, False]
    assert models.pointer().live == proved.version
    with borrowed(models) as model:
        assert model.blank_ad_outputs[0].dtype == np.uint8


def test_an_interrupted_run_resumes_to_the_same_weights(log, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(checkpoints, "SAVE_EVERY_SECONDS", -1000)
    monkeypatch.setattr(dataset, "WINDOW_ROWS", 2000)
    config, models = load_config(log.part(tmp_path, log.rows.head(8000))), ModelStore(str(tmp_path / "models"))

    @contextmanager
    def interrupting(task, total):
        done = []

        def advance(rows):
            done.append(rows)
            if task == "Epoch 2" and sum(done) > 2500:
                raise KeyboardInterrupt

        yield advance

    with pytest.raises(KeyboardInterrupt):
        train(config, models, interrupting, checkpoints=tmp_path / "checkpoints")
    with caplog.at_level("INFO", "clickprior"):
        resumed = train(config, models, checkpoints=tmp_path / "checkpoints")
    assert "from a checkpoint in epoch 2" in caplog.text and not any((tmp_path / "checkpoints").iterdir())
    assert contents(models, resumed.version) == contents(models, train(config, models).version)


@pytest.mark.slow
def test_two_ranks_publish_one_version_as_good_as_one_ranks(log, tmp_path):
    rows = log.rows.with_columns(
        clicked=(np.random.default_rng(0).random(log.rows.height) < 15 * log.rows["probability"].to_numpy()) * 1
    )
    one, _ = trained_on(path := log.part(tmp_path, rows))
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()} -m clickprior"
    )
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    subprocess.run([sys.executable, *launch.split(), "train", path], cwd=tmp_path, env=environment, check=True)
    (version,) = (models := ModelStore(str(tmp_path / "model_store"))).versions()
    found = models.metrics(version)["slices"]["all"]
    assert (found["rows"], found["auc"]) == (4800, pytest.approx(one.metrics.slices["all"].auc, abs=0.01))


@pytest.mark.slow
def test_position_is_learnt_apart_from_the_ad(tmp_path):
    """Red ads are no better than blue ones, but were mostly shown at the top."""
    random, size = np.random.default_rng(0), 30_000
    red = random.random(size) < 0.5
    slot = np.where(random.random(size) < 0.8, ~red, red).astype(int)
    clicks = (random.random(size) < np.where(slot, 0.1, 0.4)).astype(int)
    pl.DataFrame({"red": red, "slot": slot, "y": clicks}).write_csv(tmp_path / "log.csv")
    (path := tmp_path / "c.toml").write_text(
        '[log]\npath = "log.csv"\nlabel = "y"\nposition = "slot"\n[ad]\ncategories = ["red"]'
    )
    _, models = trained_on(path)
    means = [mean_score(path, models, np.flatnonzero(red == colour)) for colour in (True, False)]
    assert means == pytest.approx([0.25, 0.25], abs=0.03)


def test_calibration_recovers_a_distortion_and_keeps_the_order():
    random = np.random.default_rng(0)
    logits = random.normal(-3, 1, 200_000)
    labels, ones = random.random(len(logits)) < expit(0.7 * logits - 1), np.ones(len(logits))
    assert fit_platt(logits, labels, ones) == pytest.approx((0.7, -1), abs=0.06)
    assert fit_platt(-logits, labels, ones)[0] > 0


def test_metrics_equal_scikit_learns():
    random = np.random.default_rng(0)
    users, scores = random.integers(1, 20, 500).astype(np.uint64), random.random(500).round(1) * 0.8 + 0.1
    found = evaluation.Predictions((random.random(500) < scores) * 1.0, np.ones(500), scores, users, users)
    each = [(roc_auc_score(found.label[users == u], scores[users == u]), (users == u).sum()) for u in range(1, 20)]
    measured = evaluation.measure(found)
    assert measured.user_auc == pytest.approx(np.average(*np.transpose(each)[:1], weights=np.transpose(each)[1]))
    assert measured.calibration == pytest.approx(scores.sum() / found.label.sum())
    assert bootstrap(found).mean(axis=0) == pytest.approx([measured.auc, measured.log_loss], abs=0.005)
    assert evaluation.measure(found._replace(label=np.zeros(500))).note == "one class: no clicks"


def test_compare_tabulates_variants_and_publishes_nothing(log, tmp_path):
    path = log.part(tmp_path, log.rows.head(8000), QUICK)
    table = run("compare", path, "--vary", "name=lr", "--vary", "counts=none", "--out", "c.json", cwd=tmp_path).stdout
    results = json.loads((tmp_path / "c.json").read_text())
    assert [result["name"] for result in results] == ["as configured (deepfm)", "name=lr", "counts=none"]
    gain, (low, high) = (
        results[1]["slices"]["all"]["auc"] - results[0]["slices"]["all"]["auc"],
        results[1]["auc_gain"],
    )
    assert low < gain < high and f"{low:+.4f} to {high:+.4f}" in table
    assert not (tmp_path / "model_store").exists()


def test_the_report_shows_the_logs_text_as_text(page, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    rows = {name: np.arange(500) % 3, "y": np.arange(500) % 2, "t": np.arange(500) * 100, "ad": np.arange(500) % 7}
    pl.DataFrame(rows).write_csv(tmp_path / "log.csv")
    (path := tmp_path / "c.toml").write_text(
        f'[log]\npath = "log.csv"\nlabel = "y"\ntime = "t"\n[ad]\nid = "ad"\ncategories = ["{name}"]'
    )
    result, _ = trained_on(path)
    page.goto((tmp_path / "models" / result.version / "report.html").as_uri())
    text = page.inner_text("body")
    assert f"ad.{name}" in text and "then also learnt from the newest rows" in text
    assert page.locator("svg").count() >= 3
    assert (page.problems, len(page.urls)) == ([], 1)


@pytest.mark.skipif(not KUAIRAND.exists(), reason="KuaiRand is not in ../shared/data")
@pytest.mark.slow
def test_accuracy_on_kuairand(tmp_path):
    found = train(load_config(KUAIRAND / "clickprior.toml"), ModelStore(str(tmp_path))).metrics
    assert found.slices["all"].auc >= 0.746
    assert found.slices["all"].calibration == pytest.approx(1, abs=0.03)
    assert all(abs(degraded.calibration - 1) < 0.1 for degraded in found.without_store.values())
