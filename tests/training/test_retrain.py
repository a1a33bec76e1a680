import os
import shutil
import subprocess
import time

import numpy as np
import polars as pl
import pytest

from clickprior.attributes.fields import Column
from clickprior.errors import InputError, Unavailable
from clickprior.models import promotion
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior.scorer import Scorer
from clickprior_training.backfill import backfill
from clickprior_training.config import load_config
from clickprior_training.history import stalls
from clickprior_training.history.erasing import erase
from clickprior_training.history.new_rows import Outline
from clickprior_training.predict import predict
from clickprior_training.retrain import Options, retrain
from clickprior_training.train import train
from tests.conftest import settings_in
from tests.support.logs import impression, totals
from tests.support.processes import CLICKPRIOR, free_port, run

FORCED = Options(force=True)
"""For tests of what is learnt, whose logs are too small for the gate."""


def send(home, events):
    with Scorer(home / "model_store", home / "data") as scorer:
        scorer.send(events)


def test_retraining_continues_from_the_live_model_and_promotes(log, trained, home):
    backfill(trained[1], settings_in(home))
    models, later = ModelStore(str(home / "model_store")), log.rows.slice(19_200)
    first, still_open = models.pointer().live, [impression(number, "fresh-user") for number in range(500)]
    send(home, still_open)
    assert "Nothing to do" in run("retrain", cwd=home).stderr
    send(home, log.events(later))
    second = run("retrain", "--force", cwd=home).stdout.split()[-1]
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


def test_a_retraining_may_change_the_fields_and_names_one_that_events_lack(log, trained, home):
    events = log.events(log.rows.slice(19_200))
    send(home, [event | {"context": event["context"] | {"slot": None}} if "ad" in event else event for event in events])
    outcome = retrain(settings_in(home), trained[1].changed({"ad": {"numbers": []}}), FORCED)
    assert "afresh" in outcome.summary and "context.slot is missing in 100% of those rows" in outcome.summary
    manifest, _ = live(home)
    assert (ModelStore(str(home / "model_store")).pointer().live, manifest.features.fields.ad.numbers) == (
        outcome.version,
        [],
    )


def test_a_day_without_clicks_is_refused(log, home):
    send(home, log.events(log.rows.slice(19_200).with_columns(clicked=pl.col("clicked") * (pl.col("row") < 20_000))))
    assert "stalled" in run("retrain", cwd=home, expect=3).stderr
    assert len(ModelStore(str(home / "model_store")).versions()) == 1


def test_a_gap_in_the_clicks_that_has_ended_is_not_learnt(log, trained, home, caplog):
    heard = ~pl.col("row").is_between(19_500, 22_500)
    send(home, log.events(log.rows.slice(19_200).with_columns(clicked=pl.col("clicked") * heard)))
    outcome = retrain(settings_in(home), options=FORCED)
    assert outcome.version and "not learnt from" in caplog.text
    with borrowed(ModelStore(str(home / "model_store"))) as model:
        predict(log.config, model, home / "scores.parquet")
    scores = pl.read_parquet(home / "scores.parquet")["score"]
    assert scores[19_200:].mean() == pytest.approx(log.rows["probability"][19_200:].mean(), rel=0.25)


def live(home):
    models = ModelStore(str(home / "model_store"))
    return models.manifest(models.pointer().live), sum(models.metrics(models.pointer().live)["rows"].values())


def has_row(home, user):
    with borrowed(ModelStore(str(home / "model_store"))) as model:
        return model.features.vocabulary.rows(np.array([Column("user", "id").token(user)], np.uint64))[0] > 0


def test_a_lagging_tail_is_learnt_only_once_its_clicks_have_come(log, home):
    heard = ~pl.col("row").is_between(19_200, 22_199)
    rows = log.rows.with_columns(clicked=pl.col("clicked") * heard, click_time=pl.when(heard).then("click_time"))
    lagging = load_config(log.part(home / "first", rows.head(22_200)))
    assert retrain(settings_in(home), lagging).summary.startswith("Nothing to do")

    send(home, log.events(log.rows.slice(22_200)))
    assert retrain(settings_in(home), lagging, FORCED).version
    manifest, rows_used = live(home)
    assert (len(manifest.lineage.gaps), rows_used) == (1, pytest.approx(1800, abs=200))

    assert retrain(settings_in(home), load_config(log.part(home / "second", log.rows.head(22_200))), FORCED).version
    manifest, rows_used = live(home)
    assert (manifest.lineage.gaps, rows_used) == ([], pytest.approx(3180, abs=200))


def test_late_events_are_learnt_and_the_log_may_be_gone(log, home):
    later = log.rows.slice(19_200)
    is_late = (pl.col("row") % 4 == 0) & (pl.col("row") < 23_200)
    config = load_config(log.part(home / "log", pl.concat([log.rows.head(19_200), later.filter(~is_late)])))
    assert retrain(settings_in(home), config, FORCED).version
    (home / "log" / "impressions.parquet").unlink()
    first, _ = live(home)

    events = log.events(later.filter(is_late))
    send(
        home,
        [
            event | {"user": {"id": "latecomer"}} if event["id"] in ("i19200", "i19204") and "ad" in event else event
            for event in events
        ],
    )
    assert retrain(settings_in(home), options=FORCED).version
    second, rows_used = live(home)
    assert (rows_used, has_row(home, "latecomer")) == (1000 + 380, True)
    assert second.lineage.history == first.lineage.history and second.lineage.batch > first.lineage.batch
    assert retrain(settings_in(home)).summary.startswith("Nothing to do: 0 impressions")


def test_an_erased_user_is_forgotten_with_new_rows_and_afresh_without(log, trained, home):
    backfill(trained[1], settings_in(home))
    busiest, second = log.rows["user_id"].value_counts(sort=True)["user_id"][:2]
    send(home, log.events(log.rows.slice(19_200)))
    erase(settings_in(home), [busiest])
    assert "from the live weights" in retrain(settings_in(home), options=FORCED).summary
    assert (has_row(home, busiest), has_row(home, second)) == (False, True)
    token = np.uint64(Column("user", "id").token(busiest)).tobytes()
    with borrowed(ModelStore(str(home / "model_store"))) as model:
        assert not [path.name for path in model.folder.iterdir() if token in path.read_bytes()]

    outcome = retrain(settings_in(home), options=Options(fresh=True))
    assert outcome.version and "afresh" in outcome.summary and "a constant rate" in outcome.summary
    assert (has_row(home, busiest), has_row(home, second)) == (False, True)
    assert retrain(settings_in(home), options=Options(fresh=True)).summary.startswith("Nothing to do")


def test_the_first_version_comes_from_events_alone_and_is_outgrown(log, trained, home):
    send(home, log.events(log.rows.head(600)))
    shutil.rmtree(home / "model_store")
    (path := home / "no-log.toml").write_text(
        '[user]\nid = "user"\n[ad]\nid = "ad"\n[context]\ncategories = ["slot"]\n'
    )
    config = load_config(path)
    with pytest.raises(InputError, match=r"no \[log\] table"):
        train(config, ModelStore(str(home / "model_store")))
    assert retrain(settings_in(home), config).summary == "The first version was trained on 600 rows. Promoted."
    assert totals(settings_in(home))[0] == 600

    send(home, log.events(log.rows.slice(600, 4400)))
    assert "afresh" in retrain(settings_in(home)).summary


def test_a_store_that_is_down_holds_back_only_the_promotion(log, home):
    settings = settings_in(home, f"redis://127.0.0.1:{free_port()}")
    with pytest.raises(Unavailable, match="models promote"):
        retrain(settings, log.config, FORCED)
    assert len(ModelStore(settings.model_store).versions()) == 2


def test_too_few_clicks_wait_for_more_unless_forced_and_a_rollback_holds(log, home):
    send(home, log.events(log.rows.slice(19_200, 300)))
    settings, models = settings_in(home), ModelStore(str(home / "model_store"))
    waiting = retrain(settings)
    assert (waiting.version, waiting.refusals, len(models.versions())) == (None, [], 1)
    assert "Too few clicks to tell" in waiting.summary and "more are needed" in waiting.summary

    first, forced = models.pointer().live, retrain(settings, options=FORCED).version
    assert models.pointer().live == forced
    promotion.rollback(settings)
    assert "models resume" in retrain(settings, options=FORCED).refusals[0]
    shadow = retrain(settings, options=FORCED._replace(to="shadow")).version
    assert (models.pointer().live, models.pointer().shadow) == (first, shadow)


@pytest.mark.parametrize(("hours", "is_stall"), [(6, True), (30, False)])
def test_a_fall_in_the_click_rate_is_a_stall_until_it_has_lasted(hours, is_stall):
    everything = np.ones(20_000, bool)
    label = np.random.default_rng(0).random(20_000) < np.where(np.arange(20_000) < 1000, 0.05, 0.005)
    rows = Outline(np.linspace(0, hours * 3600, 20_000), label, np.ones(20_000), ~everything, everything, ~everything)
    fall = stalls.find_fall(rows, 0.05)
    assert (fall.first, fall.share) == (pytest.approx(1000, abs=200), pytest.approx(0.1, rel=0.25))
    assert bool(stalls.stalled(rows, fall, 0.05)) == is_stall
    assert stalls.click_gaps(stalls.allowing_for(fall, rows), 0.05) == []
    assert stalls.find_fall(rows._replace(label=label[::-1]), 0.05) is None


@pytest.mark.parametrize("command", [pytest.param("train", marks=pytest.mark.slow), "backfill", "retrain"])
def test_a_kill_at_the_moment_of_writing_leaves_a_state_that_serves_and_finishes(log, trained, home, command):
    arguments = [command, "--force"] if command == "retrain" else [command, trained[0] / "clickprior.toml"]
    if command == "retrain":
        send(home, log.events(log.rows.slice(19_200)))

    def writing():
        if command == "backfill":
            return any(path.stat().st_size > 500_000 for path in home.glob("data/*-wal"))
        return any(home.glob("model_store/.draft-*/*/*.onnx"))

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
