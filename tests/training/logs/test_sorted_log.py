"""Sorting a log that is longer than one run."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from clickprior.errors import InputError
from clickprior_training.config import parse_config
from clickprior_training.logs import sorted_log
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog

TIMES = 1_700_000_000 + np.random.default_rng(0).integers(0, 20, 1000)


@pytest.fixture
def reader(tmp_path):
    pl.DataFrame({"t": TIMES, "y": 0, "n": range(1000)}).write_parquet(path := tmp_path / "log.parquet")
    log = {"path": str(path), "label": "y", "time": "t"}
    return LogReader(parse_config({"log": log, "context": {"numbers": ["n"]}}))


def test_equal_times_keep_their_order_across_runs(reader, monkeypatch):
    monkeypatch.setattr(sorted_log, "RUN_ROWS", 64)
    (rows,) = SortedLog(reader).chunks(0, 1000, 1000)
    assert rows.number.tolist() == rows.viewer.numbers[:, 0].tolist() == np.argsort(TIMES, kind="stable").tolist()


def test_a_full_scratch_disk_is_named(reader, monkeypatch, tmp_path):
    (tmp_path / "1.run").symlink_to("/dev/full")
    monkeypatch.setattr(sorted_log, "TemporaryDirectory", lambda prefix: SimpleNamespace(name=tmp_path))
    with pytest.raises(InputError, match=r"the scratch disk is full.*TMPDIR"):
        SortedLog(reader)
