import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickprior.counts import cells
from clickprior.counts.counting import AGE, RECALLED_ADS, SEEN, Counts, Events
from clickprior.counts.influence import MOST_IMPRESSIONS
from clickprior.counts.keys import AD, ALWAYS, HISTORY, USER, Keys, sides_for

VIEWER, ADS = sides_for([])
KEYS = Keys(ALWAYS, VIEWER, ADS)
DAY = 86_400
SHOWINGS = st.lists(st.tuples(st.integers(0, 3 * DAY), st.integers(0, 2), st.integers(0, 3), st.booleans()), min_size=1)


def as_events(events):
    """From (time, user, ad, is a click)."""
    rows = [{"user": {"id": user}, "ad": {"id": ad}} for _, user, ad, _ in events]
    names = KEYS.cells(VIEWER.read(rows).tokens, ADS.read(rows).tokens)
    time, clicks = (np.array([event[index] for event in events], float) for index in (0, 3))
    return Events(time, 1 - clicks, clicks, names[:, USER].copy(), names)


def events_of(showings):
    return [(time, user, ad, kind) for time, user, ad, clicked in showings for kind in range(1 + clicked)]


def read(events, now, user=0, ad=0):
    part = KEYS.viewer_hashes(VIEWER.read([{"user": {"id": user}}]).tokens)[:, HISTORY].copy()
    return Counts(KEYS).replay(as_events(events), as_events([(now, user, ad, 0)]), np.array([len(events)]), part)


@given(SHOWINGS, st.randoms())
def test_counts_in_any_order_equal_a_plain_loop(showings, random):
    events, now = events_of(showings), 3 * DAY + 100
    random.shuffle(events)
    found = read(events, now).counts[0]
    for key, matches in ((USER, lambda u, a: u == 0), (AD, lambda u, a: a == 0), (HISTORY, lambda u, a: u == a == 0)):
        own = [(time, clicked) for time, user, ad, clicked in showings if matches(user, ad)]
        shares = np.ones(len(own))
        if key == AD:  # a user's many impressions count as a few
            users = [user for _, user, ad, _ in showings if ad == 0]
            shares = np.array([min(1, MOST_IMPRESSIONS / users.count(user)) for user in users])
        for horizon, half_life in enumerate(cells.HALF_LIVES_SECONDS):
            left = shares * [0.5 ** ((now - time) / half_life) for time, _ in own]
            clicks = sum(share for share, (_, clicked) in zip(left, own, strict=True) if clicked)
            assert found[key, cells.IMPRESSIONS + horizon] == pytest.approx(sum(left), rel=1e-5, abs=1e-9)
            if key != AD or sum(clicked for *_, clicked in showings) < 2:
                assert found[key, cells.CLICKS + horizon] == pytest.approx(clicks, rel=1e-5, abs=1e-9)
            assert found[key, cells.CLICKS + horizon] <= clicks * (1 + 1e-5) + 1e-9
        if own:
            assert found[key, [cells.SINCE_FIRST, cells.SINCE_LAST]].tolist() == [now - min(own)[0], now - max(own)[0]]


@given(SHOWINGS, st.randoms())
def test_expected_clicks_ignore_the_order_within_a_period(showings, random):
    events = sorted(events_of([(time // 200, *rest) for time, *rest in showings]))
    shuffled = sorted(events, key=lambda event: (event[0] // cells.SETTLE_SECONDS, random.random()))
    np.testing.assert_allclose(read(shuffled, 2000).counts, read(events, 2000).counts, rtol=1e-5)


@given(SHOWINGS, st.randoms())
def test_lifetime_totals_are_exact_whatever_is_withheld(showings, random):
    events, counts = events_of(showings * 3), Counts(KEYS)
    random.shuffle(events)
    counts.count(as_events(events))
    clicks = sum(event[3] for event in events)
    assert cells.lifetime_totals(counts.total[0], shared=True) == (len(events) - clicks, clicks)


def test_a_user_who_clicks_on_every_ad_adds_few_clicks_to_the_total():
    honest = events_of([(0, user, 0, user % 50 == 0) for user in range(1, 5001)])
    counts = Counts(KEYS)
    counts.count(as_events(honest + events_of([(1000 + ad, 0, ad, True) for ad in range(1, 301)])))
    assert 100 < counts.total[0]["clicks"][cells.LIFETIME] < 120


def test_a_user_is_expected_to_click_at_the_ads_rate():
    others = events_of([(0, user, 0, user % 2 == 0) for user in range(1, 1001)])
    assert read([*others, (1000, 0, 0, 0)], 1100).counts[0, USER, cells.EXPECTED] == pytest.approx(0.5, abs=0.01)


def test_history_keeps_the_newest_ads_in_any_order():
    events = [(ad, 0, ad, 0) for ad in np.random.default_rng(0).permutation(300).tolist()]
    found = read(events, 300)
    newest = ADS.read([{"ad": {"id": ad}} for ad in range(300 - RECALLED_ADS, 300)]).tokens[:, 0]
    assert found.history[0][np.argsort(-found.history_counts[0, :, AGE])].tolist() == newest.tolist()
    assert found.history_counts[0, :, SEEN].sum() == RECALLED_ADS
    assert found.counts[0, USER, cells.IMPRESSIONS] == 300


@pytest.mark.parametrize("order", [1, -1])
def test_an_idle_user_starts_again_and_an_ad_does_not(order):
    later = cells.IDLE_SECONDS + DAY
    assert read([(0, 0, 0, 0)], later).counts[0, :, cells.IMPRESSIONS].tolist() == [0, 1, 0]
    assert read([(0, 0, 0, 0), (later, 0, 0, 0)][::order], later).counts[0, :, cells.IMPRESSIONS].tolist() == [1, 2, 1]


def test_reading_before_the_last_event_stays_finite():
    assert math.isfinite(read([(10**9, 0, 0, 0)], 0).counts.sum())
