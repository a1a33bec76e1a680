import os
import subprocess
import time

import numpy as np
import polars as pl
import pytest
from clickprior_training.history.logged_events import LoggedEvents

from clickprior.attributes.fields import Fields, Group
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior.scorer import Scorer
from clickprior_training.backfill import backfill
from clickprior_training.evaluate import gate
from clickprior_training.evaluate.evaluation import Predictions
from clickprior_training.predict import predict
from clickprior_training.retrain import retrain
from tests.conftest import settings_in
from tests.support.logs import click, impression, totals
from tests.support.processes import CLICKPRIOR, run


def send(home, events):
    with Scorer(home / "model_store", home / "data") as scorer:
        scorer.send(events)


def test_the_event_log_keeps_attributes_as_they_were_and_joins_clicks(home):
    with Scorer(home / "model_store", home / "data") as scorer:
        for number, price in enumerate((1, 2, 3)):
            scorer.put_ads([{"id": "a1", "price": price}])
            scorer.send([impression(number, timestamp=1e9 + number, context={"early": number})] * 2)
        scorer.send([click(0, timestamp=1e9 + 30), click(1, timestamp=1e9 + 5000), click(9)])
    fields = Fields(ad=Group(numbers=["price"]), context=Group(numbers=["early"]))
    (rows,) = LoggedEvents(str(home / "data" / "log")).rows(fields, lambda event: True, window_seconds=3600)
    assert (rows.ad.numbers[:, 0].tolist(), rows.viewer.numbers[:, 0].tolist()) == ([1, 2, 3], [0, 1, 2])
    assert (rows.label.tolist(), (rows.click_time - 1e9).tolist()) == ([1, 0, 0], [30, 5000, np.inf])


def test_retraining_continues_from_the_live_model_and_promotes(log, trained, home):
    backfill(trained[1], settings_in(home))
    models, later = ModelStore(str(home / "model_store")), log.rows.slice(19_200)
    first, still_open = models.pointer().live, [impression(number, "fresh-user") for number in range(500)]
    send(home, still_open)
    assert "Nothing to do" in run("retrain", cwd=home).stderr
    send(home, log.events(later))
    second = run("retrain", cwd=home).stdout.split()[-1]
    assert (models.pointer().live, models.pointer().earlier, models.manifest(second).parent) == (second, [first], first)
    assert models.metrics(second)["rows"] == {"training": 3840, "validation": 480, "test": 480}
    assert retrain(settings_in(home)).summary.startswith("Nothing to do: 0 impressions")
    with borrowed(models, first) as old, borrowed(models, second) as new:
        tokens, rows = old.features.vocabulary.entries()
        assert (new.features.vocabulary.rows(tokens) == rows).all()
        assert len(new.features.vocabulary.entries()[0]) > len(tokens)


def test_retraining_follows_a_sudden_change_in_the_click_rate(log, home):
    later = log.rows.slice(19_200).with_columns(probability=(8 * pl.col("probability")).clip(0, 1))
    clicked = np.random.default_rng(0).random(len(later)) < later["probability"].to_numpy()
    send(home, log.events(later.with_columns(clicked=clicked, click_time=pl.col("time") + 30)))
    outcome = retrain(settings_in(home))
    assert outcome.version, outcome


def test_a_retraining_may_change_the_fields(log, trained, home):
    send(home, log.events(log.rows.slice(19_200)))
    outcome = retrain(settings_in(home), trained[1].changed({"ad": {"numbers": []}}))
    assert "afresh" in outcome.summary


def test_a_day_without_clicks_is_refused(log, home):
    send(home, log.events(log.rows.slice(19_200).with_columns(clicked=pl.col("clicked") * (pl.col("row") < 20_000))))
    assert "stalled" in run("retrain", cwd=home, expect=3).stderr
    assert len(ModelStore(str(home / "model_store")).versions()) == 1


def test_a_gap_in_the_clicks_that_has_ended_is_not_learnt(log, trained, home, caplog):
    heard = ~pl.col("row").is_between(19_500, 22_500)
    send(home, log.events(log.rows.slice(19_200).with_columns(clicked=pl.col("clicked") * heard)))
    outcome = retrain(settings_in(home))
    assert outcome.version and "not learnt from" in caplog.text
    with borrowed(ModelStore(str(home / "model_store"))) as model:
        predict(log.config, model, home / "scores.parquet")
    scores = pl.read_parquet(home / "scores.parquet")["score"]
    assert scores[19_200:].mean() == pytest.approx(log.rows["probability"][19_200:].mean(), rel=0.25)


@pytest.mark.parametrize(
    ("distort", "reasons"),
    [(lambda p: p, []), (lambda p: p[::-1], ["log loss"]), (lambda p: p * 1.3, ["log loss", "calibration"]),
     (lambda p: p * np.nan, ["not finite"])],
)  # fmt: skip
def test_the_gate(distort, reasons):
    random = np.random.default_rng(0)
    truth = random.beta(2, 20, 20_000)
    live = Predictions((random.random(20_000) < truth) * 1.0, np.ones(20_000), truth, truth, truth)
    found = gate.refusals(live._replace(probability=distort(truth)), live)
    assert len(found) == len(reasons) and all(word in reason for word, reason in zip(reasons, found, strict=True))


@pytest.mark.parametrize("command", ["train", "backfill", "retrain"])
def test_a_kill_at_the_moment_of_writing_leaves_a_state_that_serves_and_finishes(log, trained, home, command):
    arguments = [command] if command == "retrain" else [command, trained[0] / "clickprior.toml"]
    if command == "retrain":
        send(home, log.events(log.rows.slice(19_200)))

    def writing():
        if command == "backfill":
            return any(path.stat().st_size > 500_000 for path in home.glob("data/*-wal"))
        return any(home.glob("model_store/.draft-*/version/*.onnx"))

    environment = os.environ | {"TMPDIR": str(home)}
    with subprocess.Popen([*CLICKPRIOR, *arguments], cwd=home, env=environment, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not writing():
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -9
    with Scorer(home / "model_store", home / "data") as scorer:
        assert len(scorer.score({"id": "u1"}, ["a1"]).scores) == 1
    run(*arguments, cwd=home)
    if command == "backfill":
        assert totals(settings_in(home))[0] == 19_200
    else:
        assert len(ModelStore(str(home / "model_store")).versions()) == 2
