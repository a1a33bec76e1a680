"""Entries merge to the same in any order, and survive being stored."""

import doctest
from functools import reduce

from hypothesis import given
from hypothesis import strategies as st

from clickprior.store import catalogue, entries, with_store
from clickprior.store.catalogue import USERS
from clickprior.store.entries import Dating, Entry, Fact, merge
from clickprior_training.migration.catalogue import as_entry
from tests.conftest import settings_in

TIMES, NAMES = st.sampled_from([0.0, 1.0, 2.0]), st.sampled_from(["id", "topic", "a\nb"])
VALUES = st.sampled_from(["1", "x\ny", 2.5, None, ["a"], {"a": 0.5}])
FACTS = st.builds(Fact, NAMES, VALUES, st.builds(Dating, TIMES, TIMES, st.booleans()))
ENTRIES = st.builds(Entry, st.lists(FACTS, max_size=4).map(tuple), st.none() | TIMES)


@given(ENTRIES, ENTRIES, ENTRIES)
def test_merging_is_commutative_associative_and_idempotent(one, two, three):
    whole = reduce(merge, [one, two, three])
    assert whole == merge(three, merge(two, one)) == merge(merge(one, three), two) == merge(whole, two)
    stored = catalogue.encode(whole, 0)
    assert catalogue.decode(stored) == whole and catalogue.parse_attributes(stored) == whole.attributes()
    assert catalogue.is_listed(stored) == bool(whole.facts)


def test_the_docstrings_example():
    assert doctest.testmod(entries).failed == 0


def test_the_releases_entries_keep_their_attributes_and_their_standing():
    put, backfilled = (as_entry(writer + b'{"id":"a","topic":3}', now=100.0) for writer in (b"P", b"B"))
    assert put.attributes() == backfilled.attributes() == {"id": "a", "topic": 3}
    row = Entry((Fact("topic", "4", Dating(50.0)),))
    assert [merge(entry, row).attributes()["topic"] for entry in (put, backfilled)] == [3, "4"]


def test_only_a_users_entry_that_is_a_month_old_is_renewed(tmp_path):
    month = catalogue.RENEW_DAYS * 86_400

    async def check(store):
        await catalogue.add(store, USERS, {"u": Entry.put({"id": "u", "age": 2}, 1.0)}, now=1.0)
        (stored,) = await store.read([USERS.name("u")])
        assert catalogue.renewals({"u": stored, "stranger": None}, month - 1) == []
        (write,) = catalogue.renewals({"u": stored}, month)
        assert write.ttl_seconds > 180 * 86_400 and catalogue.decode(write.value) == catalogue.decode(stored)
        assert catalogue.renewals({"u": write.value}, month + 1) == []

    with_store(settings_in(tmp_path), check)
