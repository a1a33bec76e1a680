"""Work on other cores: its order, its bounds and its errors."""

import threading

import pytest

from clickprior_training.parallel import threads


@pytest.fixture(params=[1, 3])
def cores(request, monkeypatch):
    monkeypatch.setattr(threads.pl, "thread_pool_size", lambda: request.param)
    return request.param


def test_ranks_on_one_machine_share_its_cores(cores, monkeypatch):
    assert threads.cores() == cores
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert threads.cores() == 1


def test_results_keep_their_order_and_items_are_drawn_only_just_ahead(cores):
    drawn = []
    items = (drawn.append(item) or item for item in range(50))
    for index, result in enumerate(threads.mapped(str, items)):
        assert result == str(index) and len(drawn) <= index + 1 + cores
    assert index == 49


def test_other_threads_work_only_where_there_are_other_cores(cores):
    (prefetcher := threads.Prefetcher()).expect(where := lambda _: threading.get_ident(), 0)
    found = [*threads.mapped(where, [0]), threads.started(threading.get_ident)(), prefetcher.call(where, 0)]
    assert [own == threading.get_ident() for own in found] == [cores == 1] * 3


def test_an_error_reaches_the_caller_who_asks_for_the_result(cores):
    (prefetcher := threads.Prefetcher()).expect(int, "x")
    for ask in (lambda: list(threads.mapped(int, "1x")), threads.started(lambda: int("x"))):
        with pytest.raises(ValueError, match="'x'"):
            ask()
    with pytest.raises(ValueError, match="'x'"):
        prefetcher.call(int, "x")


def test_a_result_is_used_once_and_not_after_a_later_or_unexpected_call(cores):
    state, prefetcher = dict.fromkeys("abcd", "old"), threads.Prefetcher()
    for name in "abc":
        prefetcher.expect(state.get, name)
    assert prefetcher.call(state.get, "b") == "old"
    state.update(dict.fromkeys("abcd", "new"))
    assert [prefetcher.call(state.get, name) for name in "abc"] == ["new"] * 3
