"""`evaluate`, and where it and `predict` start from."""

import json
import shutil
import time

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from typer.testing import CliRunner

from clickprior.cli import app
from clickprior.errors import InputError
from clickprior.models.model_store import ModelStore
from clickprior.scorer import Scorer
from clickprior_training.backfill import backfill
from clickprior_training.config import load_config
from clickprior_training.evaluate.evaluation import Predictions, measure
from clickprior_training.history import counting
from clickprior_training.history.importing import import_log
from clickprior_training.progress import quiet
from tests.conftest import settings_in
from tests.support.logs import click, impression

LEARNT = 19_200
MARKUP = "[red]<img src=x onerror=alert(1)>:smile:\x1b[2J"


@pytest.fixture
def command(home, monkeypatch, caplog):
    """Runs in `home`, and gives all that was said."""
    monkeypatch.chdir(home)

    def run(*arguments):
        caplog.clear()
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output + caplog.text

    return run


@pytest.fixture
def later(log, home):
    return log.part(home / "later", log.rows.slice(LEARNT))


def scores(command, config):
    said = command("predict", config, "--out", "scores.parquet")
    return pl.read_parquet("scores.parquet")["score"].to_numpy(), said


def figures(command, *arguments):
    said = command("evaluate", *arguments, "--out", "figures.json")
    with open("figures.json") as file:
        return json.load(file), said


def test_predict_starts_from_the_history_and_counts_no_row_twice(log, trained, home, later, command, monkeypatch):
    whole, said = scores(command, log.path)
    assert "Warning" not in said
    empty, said = scores(command, later)
    assert "Warning: Counts start empty: there is no history" in said
    assert np.abs(empty - whole[LEARNT:]).max() > 0.01
    assert not (home / "data").exists()

    monkeypatch.setitem(counting.ROWS_WORTH_A_SNAPSHOT, "replay", 1)
    import_log(settings_in(home), trained[1], quiet)
    stored = sorted((home / "data").rglob("*"))
    found, said = scores(command, later)
    assert "19,200 impressions" in said
    np.testing.assert_allclose(found, whole[LEARNT:], atol=1e-6)
    assert sorted((home / "data").rglob("*")) == stored

    early_clock = log.rows.slice(LEARNT).with_columns(pl.col("time", "click_time") - 2)
    import_log(settings_in(home), load_config(log.part(home / "early", early_clock)), quiet, "add")
    np.testing.assert_allclose(scores(command, later)[0], whole[LEARNT:], atol=1e-6)


def test_predict_keeps_columns_as_the_file_has_them(log, home, command):
    rows = log.rows.head(300).reverse().with_columns(code=pl.format("00{}", "row"))
    path = log.part(home / "part", rows)
    keep = ["--keep", "code", "--keep", "row", "--keep", "user.age"]
    command("predict", path, "--out", "kept.parquet", *keep)
    kept = pl.read_parquet("kept.parquet")
    assert kept.select("code", "row").equals(rows.select("code", "row")) and kept["row"].dtype == pl.UInt32
    assert kept["user.age"].to_list() == [log.users[user]["age"] for user in rows["user_id"]]
    assert kept["score"].to_list() == scores(command, path)[0].tolist()

    (home / "part" / "impressions.parquet").write_text(rows.write_csv() + "\n\n")
    command("predict", path, "--out", "kept.parquet", *keep)
    assert pl.read_parquet("kept.parquet")["code"].equals(rows["code"])
    with pytest.raises(InputError, match=r"no column 'cod'.*Did you mean 'code'"):
        command("predict", path, "--out", "kept.parquet", "--keep", "cod")


def test_versions_and_a_column_are_judged_on_the_same_rows(log, home, rival, command):
    live = ModelStore("model_store").pointer().live
    shutil.copytree(rival, home / "model_store" / rival.name)
    rows = log.rows.slice(LEARNT - 800).with_columns(
        theirs=pl.when(pl.col("row") % 10 > 0).then(0.6 + pl.col("row") % 7 / 100),
        arm=pl.when(pl.col("row") % 200 == 1).then(pl.lit(MARKUP)).otherwise(pl.lit("usual")),
    )
    rows = rows.sample(fraction=1, shuffle=True, seed=0)
    path = log.part(home / "part", rows)
    rows = rows.with_columns(score=scores(command, path)[0]).drop_nulls("theirs")
    versions = ["--version", live, "--version", rival.name]
    found, said = figures(command, path, *versions, "--against", "theirs", "--by", "arm", "--by", "price")

    theirs, own, other = found["overall"]["models"].values()
    assert theirs["rows"] == own["rows"] == other["rows"] == rows.height == 5040
    assert own["auc"] == pytest.approx(roc_auc_score(rows["clicked"], rows["score"]), abs=1e-5)
    assert theirs["log_loss"] == pytest.approx(log_loss(rows["clicked"], rows["theirs"]))
    gap = own["auc_difference"]
    assert 0 < gap["low"] < gap["value"] == own["auc"] - theirs["auc"] < gap["high"]
    assert f"Version {live} is better than column 'theirs'" in found["verdicts"][0]
    assert found["learnt_rows"][live] == 720
    assert any(notice.startswith("Warning: 720 of the 5,040 rows") for notice in found["notices"])

    usual, rare = (group["models"][live] for group in found["by"]["arm"])
    own_rows = rows.filter(arm="usual")
    assert usual["auc"] == pytest.approx(roc_auc_score(own_rows["clicked"], own_rows["score"]), abs=1e-5)
    assert (rare["rows"], rare["too_few"], rare["auc_difference"]) == (28, True, None)
    assert [" to " in group["name"] for group in found["by"]["price"]] == [True] * 5
    assert sum(group["models"][live]["rows"] for group in found["by"]["price"]) == 5040

    assert "[red]<img src=x onerror=alert(1)>:smile:\\x1b[2J" in said and "\x1b[2J" not in said
    report = (home / "evaluation.html").read_text()
    assert "&lt;img src=x" in report and "<img" not in report and f"{own['auc']:.4f}" in report


def test_without_a_log_the_historys_unlearnt_and_closed_rows_are_judged(log, home, later, command):
    with pytest.raises(InputError, match="There is no history"):
        command("evaluate")
    assert not (home / "data").exists()
    backfill(log.config, settings_in(home))
    from_log = figures(command, later, "--by", "age")[0]
    with Scorer("model_store", home / "data") as scorer:
        scorer.send([impression(1, context={"arm": "b"}, timestamp=time.time() - 30), click(1)])

    found = figures(command, "--by", "age", "--window", "60s")[0]
    for own, expected in zip(
        [found["overall"], *found["by"]["age"]], [from_log["overall"], *from_log["by"]["age"]], strict=True
    ):
        (own,), (expected,) = own["models"].values(), expected["models"].values()
        assert (own["rows"], own["log_loss"]) == (expected["rows"], pytest.approx(expected["log_loss"]))
    assert found["notices"][0] == "Impressions whose 60 s window for a click is open are left out: 1."

    arms = figures(command, "--by", "arm", "--window", "0s")[0]["by"]["arm"]
    assert [(arm["name"], *(own["rows"] for own in arm["models"].values())) for arm in arms] == [
        ("b", 1),
        ("(missing)", 4800),
    ]


@pytest.mark.parametrize(
    ("users", "clicks", "note"),
    [
        (np.arange(1000) % 100 + 1, 500, ""),
        (np.arange(1000) % 100 + 1, 7, "too few to tell: 7 clicks from 7 users"),
        (np.arange(1000) % 3 + 1, 500, "too few to tell: 500 clicks from 3 users"),
        (np.arange(1000) % 998 + 1, 500, "per-user AUC is from only 2 users"),
        (np.zeros(1000), 500, ""),
    ],
)
def test_a_figure_from_a_handful_says_so(users, clicks, note):
    label, users = (np.arange(1000) < clicks) * 1.0, users.astype(np.uint64)
    assert measure(Predictions(label, np.ones(1000), np.linspace(0.1, 0.9, 1000), users, users)).note == note


def test_a_versions_report_has_its_name_its_date_and_the_kept_checkpoint(trained):
    models = ModelStore(str(trained[0] / "model_store"))
    version = models.pointer().live
    report = (trained[0] / "model_store" / version / "report.html").read_text()
    best = min(models.metrics(version)["curve"], key=lambda point: point["validation_loss"])
    assert f"<h1>Version {version}</h1>" in report
    assert time.strftime("Trained on %Y-%m-%d %H:%M", time.gmtime(models.manifest(version).trained_at)) in report
    assert f"the one after {best['epochs']:.2f} epochs" in report and report.count('class="kept"') == 1
