"""Erased users and pruned rows."""

import polars as pl
import pytest

from clickprior.scorer import Scorer
from clickprior_training.backfill import backfill
from clickprior_training.config import load_config
from clickprior_training.history.erasing import erase
from clickprior_training.history.pruning import prune
from clickprior_training.history.table import History
from tests.conftest import settings_in
from tests.support.logs import click, impression, totals
from tests.support.processes import run
from tests.training.test_backfill import counted, scores

SECRET = "someone@example.org"


def traces(folder):
    """The files that have the id, in their bytes or in their rows."""
    found = []
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        rows = pl.read_parquet(path).write_json() if path.suffix == ".parquet" and "_delta_log" not in str(path) else ""
        if SECRET in rows or SECRET.encode() in path.read_bytes():
            found.append(path)
    return found


def test_an_erased_user_leaves_no_trace_and_no_share_and_never_returns(log, home):
    settings, rows = settings_in(home), log.rows.head(4000)
    rows = rows.with_columns(pl.col("user_id").replace(rows["user_id"].mode()[0], SECRET))
    config = load_config(log.part(home / "log", rows))
    backfill(config, settings)
    for number in range(2):  # one folded, and one still in the tail
        backfill(None, settings)
        with Scorer(home / "model_store", settings.data_dir) as scorer:
            scorer.send([impression(number, SECRET), click(number)])
    assert traces(settings.data_dir)

    (home / "ids.txt").write_text(f"\ufeff{SECRET}\r\nnobody\r\n\r\n")
    theirs = rows.filter(user_id=SECRET).height + 2
    assert (
        f"Erased 2 users. 1 of them had rows: {theirs} impressions"
        in run("erase", "--users", "ids.txt", cwd=home).stdout
    )
    assert traces(settings.data_dir) == []

    others = rows.filter(pl.col("user_id") != SECRET)
    backfill(load_config(log.part(home / "again", rows)), settings)
    assert totals(settings) == counted(others) and traces(settings.data_dir) == []
    backfill(load_config(log.part(home / "others", others)), never := settings_in(home / "others"))
    assert scores(home, settings) == pytest.approx(scores(home, never), abs=1e-6)


def test_pruned_rows_stay_in_the_counts_and_can_still_be_erased(log, home):
    settings, rows = settings_in(home), log.rows.head(12_000)
    backfill(load_config(log.part(home / "log", rows)), settings)
    before = scores(home, settings)
    dropped = prune(settings, 86_400)
    assert History.of(settings).size == rows.filter(pl.col("time") >= dropped.before).height < 6000
    assert f"{12_000 - dropped.rows:,}" in run("history", "status", cwd=home).stdout

    for path in settings.data_dir.glob("counts.sqlite*"):
        path.unlink()
    assert backfill(load_config(log.part(home / "again", rows)), settings).imported.new_rows == 0
    assert scores(home, settings) == pytest.approx(before, abs=1e-6)
    user = rows["user_id"].mode()[0]
    assert erase(settings, [user]).impressions == rows.filter(user_id=user).height
    assert totals(settings) == counted(rows.filter(pl.col("user_id") != user))
