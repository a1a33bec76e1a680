"""The tail becomes rows by the rule for ids, however it is cut into files and folds."""

import time

import pytest

from clickprior.errors import InputError
from clickprior.events.event_log import EventLog
from clickprior_training.history import folding, table
from clickprior_training.history.folding import fold
from clickprior_training.history.table import DIVERGED, History
from clickprior_training.history.tidying import tidy
from clickprior_training.history.turns import is_anothers_turn
from tests.conftest import settings_in

NOW = time.time() + 3600  # no id closes while the tests run


def event(kind, name, received, closes, ad="a1", **more):
    times = {"timestamp": NOW + received, "received": NOW + received, "closes": NOW + closes}
    shown = {"user_id": "u1", "ad_id": ad, "user": "{}", "context": "{}", "ad": "{}"} if kind == "impression" else {}
    return {"type": kind, "id": name, "sure": True, **times, **shown, **more}


def write(settings, events):
    tail = EventLog(settings.event_log_url, "events")
    tail.write(events)
    tail.close()


def rows(settings):
    found = History.of(settings).rows().collect().sort("time").select("id", "ad_id", "click_time")
    return [(name, ad, clicked and round(clicked - NOW)) for name, ad, clicked in found.rows()]


STREAM = [
    event("click", "early", 0, 100),
    event("impression", "repeated", 1, 101),
    event("impression", "reused", 2, 102),
    event("impression", "repeated", 3, 101),
    event("impression", "early", 4, 100),
    event("click", "repeated", 5, 101),
    event("click", "repeated", 6, 101),
    event("impression", "late", 7, 107),
    event("impression", "reused", 110, 210, ad="a2"),
    event("click", "reused", 111, 210),
    event("click", "late", 112, 212),
]
SETTLED = [
    ("repeated", "a1", 5),
    ("reused", "a1", None),
    ("early", "a1", 4),
    ("late", "a1", None),
    ("reused", "a2", 111),
]


@pytest.mark.parametrize("size", [1, 4, len(STREAM)])
def test_each_impression_comes_once_with_its_first_click_in_its_window(tmp_path, size):
    settings = settings_in(tmp_path)
    for start in range(0, len(STREAM), size):
        write(settings, STREAM[start : start + size])
        fold(settings)
    assert rows(settings) == SETTLED
    assert History.of(settings).mark(DIVERGED) is None


def test_a_fold_that_is_killed_before_it_removes_its_files_adds_nothing_the_second_time(tmp_path, monkeypatch):
    settings = settings_in(tmp_path)
    write(settings, STREAM)
    with monkeypatch.context() as killed:
        killed.setattr(EventLog, "remove", lambda *_: None)
        killed.setattr(folding, "BATCH_BYTES", 500)
        assert fold(settings).impressions == 5
    assert fold(settings).impressions == 0
    assert rows(settings) == SETTLED


def test_a_click_without_an_impression_leaves_the_tail_when_its_id_closes(tmp_path):
    settings = settings_in(tmp_path)
    write(settings, [event("click", "never shown", -9000, -8000), event("impression", "shown", 0, 100)])
    fold(settings)
    assert EventLog(settings.event_log_url, "events").waiting_bytes() == 0


def test_a_store_that_forgot_an_id_may_have_counted_another_copy(tmp_path):
    settings = settings_in(tmp_path)
    for copy in (event("impression", "e", 0, 90_000), event("impression", "e", 50_000, 140_000, "a2", sure=False)):
        write(settings, [copy])
        history = fold(settings).history
    assert (rows(settings), history.mark(DIVERGED)) == ([("e", "a1", None)], history.batch)


def test_a_damaged_line_is_named_and_nothing_is_lost(tmp_path):
    settings = settings_in(tmp_path)
    write(settings, STREAM)
    (path,) = (tmp_path / "data" / "log").rglob("*.jsonl")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([*lines[:6], '{"type": "cli\n', *lines[6:]]))
    with pytest.raises(InputError, match="line 7: is damaged"):
        fold(settings)
    (path,) = (tmp_path / "data" / "log").rglob("*.jsonl")
    path.write_text("".join(lines))
    assert fold(settings).impressions == 5


def test_small_files_are_joined_once_their_ids_have_closed(tmp_path):
    settings = settings_in(tmp_path)
    for number in range(5):
        write(settings, [event("impression", str(number), 0, 100)])
        fold(settings)
    for now, files in ((NOW, 5), (NOW + 200, 1)):
        tidy(History.of(settings), now)
        assert History.of(settings).files.height == files
    write(settings, [event("click", "3", 9, 100)])
    fold(settings)
    assert sorted(rows(settings)) == [(str(number), "a1", 9 if number == 3 else None) for number in range(5)]


def test_long_work_that_is_overtaken_asks_for_its_turn_until_it_is_done(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "LONG_WORK_SECONDS", 0)
    settings, seen = settings_in(tmp_path), []

    def work():
        history = History.of(settings).created()
        seen.append(is_anothers_turn(settings.history_url))
        if not seen[-1]:  # as the periodic backfill does meanwhile
            write(settings, [event("impression", "e", 0, 100)])
            fold(settings)
        return history.commit(marks={"long": 1})

    assert table.patiently(work).mark("long") == 1
    assert (seen, is_anothers_turn(settings.history_url)) == ([False, True], False)
