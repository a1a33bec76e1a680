"""Cells come back from their stored form: counts and times exactly, and the rest to float32's precision."""

import numpy as np
import pytest

from clickprior.counts.cells import CELL
from clickprior.counts.counting import Counts
from clickprior.counts.keys import ALWAYS, USER, Keys, sides_for
from clickprior.counts.packing import pack
from clickprior.counts.records import Records
from tests.service.counts.test_counts import as_events

ONE = np.ones(1, np.uint64)


def counted(rows):
    counts = Counts(Keys(ALWAYS, *sides_for([])))
    counts.count(as_events(rows))
    return counts.records


def loaded(names, stored):
    records = Records()
    records.load(names, stored)
    return records


def assert_same(found, wanted):
    for field in ("name", "kind", "first", "last", "unsettled_impressions", "withheld_impressions", "withheld_clicks"):
        np.testing.assert_array_equal(found[field], wanted[field])
    for field in ("impressions", "clicks"):
        np.testing.assert_array_equal(found[field][:, 0], wanted[field][:, 0])
    for field in ("impressions", "clicks", "expected"):
        np.testing.assert_allclose(found[field], wanted[field], rtol=1e-7, atol=1e-30)


def test_records_come_back():
    random = np.random.default_rng(0)
    draws = zip(random.zipf(1.3, 9000) % 500, random.zipf(1.2, 9000) % 900, random.random(9000) < 0.1, strict=True)
    records = counted([(1.7e9 + 7.001 * n, int(user), int(ad), int(c)) for n, (user, ad, c) in enumerate(draws)])
    names = records.names()
    assert_same(loaded(names, records.packed(names)).cells(names)[0], records.cells(names)[0])


def test_any_numbers_and_more_kinds_than_a_run_can_list_come_back_exactly():
    cells = np.random.default_rng(0).normal(size=(500, CELL.itemsize // 8)).view(CELL)[:, 0]
    cells["kind"] = np.arange(500) % 100
    assert loaded(ONE, pack(cells, np.array([500]))).cells(ONE)[0].tobytes() == cells.tobytes()


def test_cells_of_one_impression_take_few_bytes():
    cells = counted([(1.7e9, 1, 1, 0)]).cells(as_events([(0, 1, 1, 0)]).cells[:, USER].copy())[0]
    (stored,) = pack(cells, np.array([2]))
    assert len(stored) == 6 + 2 * 8 + 21 + 9
    assert_same(loaded(ONE, [stored]).cells(ONE)[0], cells)


@pytest.mark.parametrize("size", [0, 3, 20, 70_000])
def test_runs_add_up_and_what_is_missing_is_empty(size):
    records, user = counted([(1.7e9, 1, 1, 0)]), as_events([(0, 1, 1, 0)]).cells[:, USER].copy()
    (run,) = records.packed(user)
    names = np.arange(1, size + 1, dtype=np.uint64) << np.uint64(8)
    stored = [run * 2000, None, run * 9, *[b""] * size][:size]
    cells, sizes = loaded(names, stored).cells(names)
    assert sizes.tolist() == [2, 0, 2, *[0] * size][:size]
    assert cells["impressions"][:, 0].tolist() == [2000, 2000, 9, 9][:size] + [9] * (size == 3)


@pytest.mark.parametrize("damaged", [b"x", b"\0" * 160, b"\1\0\xff\0\0\0"])
def test_a_damaged_record_is_refused(damaged):
    with pytest.raises(ValueError, match="damaged"):
        loaded(ONE, [damaged])
