import doctest
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickprior.attributes.fields import Group, Side
from clickprior.errors import Unavailable
from clickprior.scoring import slots
from clickprior.scoring.ad_json import AdScanner
from clickprior.scoring.ad_values import SideReader, read_ids

GROUP = Group(categories=["thème", 'a"b'], numbers=["price"], lists={"tags": "|"}, texts=["title"], vectors={"v": 2})
SIDE = Side.of({"ad": GROUP})
SCANNER, READER = AdScanner([column.name for column in SIDE.columns], ["bid"]), SideReader(SIDE, 0)

texts = st.text('7.0 é"\\,:{}[]n|\n😀', max_size=5)
numbers = st.integers(-(10**25), 10**25) | st.floats(-1e9, 1e9)
scalars = texts | numbers | st.booleans() | st.none()
lists = st.lists(scalars, max_size=3)
attributes = {
    "id": texts | numbers | st.none(),
    "thème": scalars,
    'a"b': scalars,
    "price": numbers | st.sampled_from([None, "", "1.5", True]),
    "tags": lists | st.sampled_from(["a|b", "", None]) | st.dictionaries(texts, st.floats(-9, 9), max_size=2),
    "title": texts | st.none(),
    "v": st.lists(st.floats(-9, 9), min_size=2, max_size=2) | st.none(),
    "bid": numbers,
    "unread": scalars | lists,
    "é": scalars,
}
ads = st.lists(texts | numbers | st.fixed_dictionaries({}, optional=attributes), min_size=1, max_size=4)


def scanned(sent, **style):
    return SCANNER.scan(json.dumps(sent, **style).encode()[1:-1], np.zeros(len(sent), np.int64))


@given(ads, st.booleans(), st.sampled_from([None, 1]), st.booleans())
def test_columns_mean_what_the_ads_mean_however_the_json_is_written(sent, escaped, indent, stored):
    found, unread = scanned(sent, ensure_ascii=escaped, indent=indent)
    records, every = [ad if type(ad) is dict else {"id": ad} for ad in sent], np.arange(len(sent))
    values = READER.read(found, every, read_ids(found, every), stored=stored)
    for read, expected in zip(values, SIDE.read([{"ad": ad} for ad in records]), strict=True):
        np.testing.assert_array_equal(read, expected, strict=True)
    assert set(unread.get(0, [])) == {"unread", "é"} & {name for ad in records for name in ad}
    assert not found.doubtful.any()


def test_an_ad_is_known_by_its_id_and_its_own_attributes():
    same = ["a", {"id": "a"}, {"bid": 1, "id": "a", "price": None}, {"id": "a", "unread": 5, "title": ""}]
    others = ["b", {"id": "a", "price": 1}, {"id": "a", "thème": 1}, {"thème": "a"}, {"id": 1, "thème": "a"}]
    keys = scanned(same + others)[0].keys.tolist()
    assert len(set(keys[:4])) == 1 and len(set(keys)) == 6


def test_a_stored_value_that_cannot_be_read_is_missing():
    found, _ = scanned([{"price": "dear", "thème": [1], "v": [1]}, {"price": 2}])
    values = READER.read(found, np.arange(2), stored=True)
    assert SIDE.missing_in(values)[0, 1:].all() and values.numbers[1] == 2


def test_a_full_cache_keeps_the_keys_in_use_and_gives_each_key_a_row_of_its_own():
    assert doctest.testmod(slots).failed == 0
    cache, random = slots.Slots(200), np.random.default_rng(0)
    hot, held = (random.integers(1, 2**63, 50).astype(np.uint64) for _ in range(2))
    held_rows, hot_rows = cache.claim(held), cache.claim(hot)
    cache.release(hot_rows)
    for _ in range(100):
        keys = np.concatenate([hot, random.integers(1, 2**63, 30).astype(np.uint64)])
        rows = cache.claim(keys)
        assert (cache.table["key"][rows] == keys).all() and (rows[:50] == hot_rows).all()
        cache.release(rows)
    assert (cache.table["key"][held_rows] == held).all()
    with pytest.raises(Unavailable):
        cache.claim(random.integers(1, 2**63, 150).astype(np.uint64))
    assert cache.table["pins"].sum() == len(held)
