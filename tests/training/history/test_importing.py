"""A log's rows enter the history once, with what the config reads of them."""

import numpy as np
import polars as pl
import pytest

from clickprior.arrays import join
from clickprior.counts.keys import Keys, sides_for, with_builtins
from clickprior.errors import InputError
from clickprior.scorer import Scorer
from clickprior_training.config import load_config
from clickprior_training.history import counting, staging, table
from clickprior_training.history.reading import rows_between
from clickprior_training.history.snapshots import Cells, Snapshots
from clickprior_training.history.table import History
from clickprior_training.history.updating import update
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from tests.conftest import settings_in


def held(settings):
    return History.of(settings).rows().select(pl.len(), pl.col("click_time").count()).collect().row(0)


def counted(rows):
    return rows.height, rows["clicked"].sum()


@pytest.fixture
def load(log, tmp_path, monkeypatch):
    """Imports some rows. Slices are small, so that their borders matter."""
    monkeypatch.setattr(staging, "SLICE_ROWS", 1000)
    monkeypatch.setattr(table, "SLICE_ROWS", 1000)

    def load(rows, **options):
        return update(settings_in(tmp_path), load_config(log.part(tmp_path / "log", rows)), **options).imported

    return load


def test_the_history_gives_the_rows_that_the_log_gives(log, load, tmp_path):
    load(log.rows.head(5000).sample(fraction=1, shuffle=True, seed=0))
    config = load_config(tmp_path / "log" / "clickprior.toml")
    expected = next(SortedLog(LogReader(config)).chunks(0, 5000, 5000))
    found = join(list(rows_between(History.of(settings_in(tmp_path)), config.fields)))
    np.testing.assert_equal(found._replace(number=None), expected._replace(number=None))


@pytest.mark.parametrize("shift", [0, 1])
def test_a_later_export_adds_its_new_rows_and_the_clicks_that_came_late(log, load, tmp_path, shift):
    early = log.rows.head(3000).with_columns(clicked=pl.col("clicked") * (pl.col("row") % 2))
    assert load(early).new_rows == 3000
    later = load(log.rows.slice(1000, 3000).with_columns(pl.col("time") + shift))
    expected = pl.concat([early.head(1000), log.rows.slice(1000, 3000)], how="vertical_relaxed")
    assert (later.new_rows, later.known_rows) == (1000, 2000)
    assert later.late_clicks == log.rows.slice(1000, 2000)["clicked"].sum() - early[1000:]["clicked"].sum() > 0
    assert held(settings_in(tmp_path)) == counted(expected)


def test_other_traffic_of_the_same_period_needs_a_word(log, load, tmp_path):
    load(log.rows.head(2000).gather_every(2))
    other = log.rows.head(3000).gather_every(2, offset=1)
    with pytest.raises(InputError, match="--overlap"):
        load(other)
    assert load(other, overlap="skip").new_rows == 501
    assert load(other.head(999), overlap="add").new_rows == 999
    assert load(log.rows.head(2000)).new_rows == 0


@pytest.mark.parametrize("events_first", [True, False])
@pytest.mark.parametrize("shift", [-1, 0, 1])
def test_an_export_repeats_its_events_though_its_clock_differs(log, load, home, events_first, shift):
    rows = log.rows.head(2500)
    export = rows.head(2000).with_columns((pl.col("time", "click_time") + shift).floor())
    if not events_first:
        load(export)
    with Scorer(home / "model_store", home / "data") as scorer:
        scorer.send(log.events(rows[500:].with_columns(clicked=pl.col("clicked") * (pl.col("row") > 1500))))
    load(export)
    assert held(settings_in(home)) == counted(rows)


def test_a_new_column_is_added_to_known_rows(log, tmp_path):
    settings, config = settings_in(tmp_path), load_config(log.part(tmp_path, log.rows.head(500)))
    update(settings, config.changed({"context": {"categories": []}, "counts": {"keys": []}}))
    assert update(settings, config).imported.new_rows == 0
    (found,) = rows_between(History.of(settings), config.fields)
    np.testing.assert_equal(found.viewer, next(SortedLog(LogReader(config)).chunks(0, 500, 500)).viewer)


def test_counts_from_a_snapshot_are_those_from_the_first_row(log, load, tmp_path, monkeypatch):
    names = with_builtins(log.config.keys)
    keys, settings = Keys(names, *sides_for(names)), settings_in(tmp_path)
    load(log.rows.head(3000))
    monkeypatch.setitem(counting.ROWS_WORTH_A_SNAPSHOT, "replay", 1)
    middle = log.rows.head(2000).filter(clicked=1)["click_time"].max()
    late_clicks = join(counting.opening(History.of(settings), keys, middle).late_clicks)
    assert len(late_clicks.at) == log.rows.filter(pl.col("time") < middle, pl.col("click_time") >= middle).height > 0
    load(log.rows.head(5000))
    history = History.of(settings)
    assert Snapshots(history).newest(names, np.inf).header.cut.time == middle
    resumed = Cells.of(counting.counts_before(history, keys, np.inf))
    Snapshots(history).remove(Snapshots(history).names())
    whole = Cells.of(counting.counts_before(history, keys, np.inf))
    np.testing.assert_equal(np.sort(resumed.cells, order="name"), np.sort(whole.cells, order="name"))
