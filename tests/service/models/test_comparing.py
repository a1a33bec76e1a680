"""The verdict on a canary or a shadow, on made-up outcomes."""

import numpy as np
import pytest
from scipy.special import expit

from clickprior.models.comparing import compare
from clickprior.store.trials import BUCKETS, ROW, Trial, added_up

CANARY, SHADOW = Trial("canary", "new", "old", 0.0), Trial("shadow", "new", "old", 0.0)


def traffic(random, users, base):
    """Users differ much in how often they come, and in a taste that no version knows."""
    user = np.repeat(np.arange(users), np.ceil(random.lognormal(1, 1, users)).astype(int))
    logit = base + random.normal(size=len(user))
    clicked = random.random(len(user)) < expit(logit + random.normal(0, 0.7, users)[user])
    return random.integers(BUCKETS, size=users)[user], logit, clicked


def rows(arm, bucket, logit, clicked):
    made, score = np.zeros(len(bucket), ROW), expit(logit)
    made["arm"], made["bucket"], made["impressions"], made["clicks"] = arm, bucket, 1, clicked
    made["predicted_clicks"], made["loss"] = score, -np.log(np.where(clicked, score, 1 - score))
    return made


def canary(random, users, base=-2.5, share=0.2, live_noise=0.0, canary_noise=0.0, lift=0.0):
    arms = []
    for arm, (part, noise) in enumerate([(1 - share, live_noise), (share, canary_noise)]):
        bucket, logit, clicked = traffic(random, int(users * part), base + arm * lift)
        arms.append(rows(arm, bucket, logit + noise * random.normal(size=len(logit)), clicked))
    return compare(CANARY, added_up(np.concatenate(arms)))


def shadow(random, users, live_noise, shadow_noise):
    bucket, logit, clicked = traffic(random, users, -2.5)
    logits = [logit + noise * random.normal(size=len(logit)) for noise in (live_noise, shadow_noise)]
    return compare(SHADOW, added_up(np.concatenate([rows(arm, bucket, logits[arm], clicked) for arm in (0, 1)])))


def takes_a_side(comparison):
    return " is better" in comparison.verdict or " is worse" in comparison.verdict


@pytest.mark.parametrize(("users", "base"), [(400, -2.5), (2000, -2.5), (4000, -4.5)])
def test_an_equal_canary_rarely_gets_a_verdict_and_the_intervals_hold_the_truth(users, base):
    random = np.random.default_rng(0)
    tries = [canary(random, users, base) for _ in range(300)]
    assert np.mean(list(map(takes_a_side, tries))) < 0.03
    for name in ("click_rate", "log_loss", "calibration"):
        intervals = [found for each in tries if (found := getattr(each.differences, name))]
        assert len(intervals) > 200 and 0.9 < np.mean([found.low < 0 < found.high for found in intervals]) < 0.99


def test_a_shadow_is_judged_on_the_same_impressions():
    random = np.random.default_rng(0)
    assert np.mean([takes_a_side(shadow(random, 1000, 0.3, 0.3)) for _ in range(300)]) < 0.03
    assert shadow(random, 2000, 0.7, 0).verdict.startswith("The shadow is better: its log loss is")
    assert shadow(random, 2000, 0, 0.7).verdict.startswith("The shadow is worse")
    same = shadow(random, 2000, 0, 0)
    assert "alike" in same.verdict and same.differences.log_loss.high == 0 and same.differences.click_rate is None


def test_a_better_canary_in_a_hard_morning_is_better():
    random = np.random.default_rng(0)
    lifetime = canary(random, 20_000, base=-3.5, live_noise=1).live
    morning = canary(random, 20_000, base=-2.5, live_noise=1)
    assert lifetime.log_loss < morning.tried.log_loss < morning.live.log_loss
    assert morning.verdict.startswith("The canary is better: its log loss") and morning.differences.log_loss.high < 0


@pytest.mark.parametrize(("lift", "judgement"), [(0.4, "better"), (-0.4, "worse")])
def test_clicks_outweigh_the_log_loss_that_they_raise(lift, judgement):
    found = canary(np.random.default_rng(0), 10_000, lift=lift)
    assert found.differences.log_loss.estimate * lift > 0
    assert found.verdict.startswith(f"The canary is {judgement}: its click rate")


def test_few_clicks_or_few_users_tell_nothing():
    random = np.random.default_rng(0)
    assert compare(CANARY, added_up(np.zeros(0, ROW))).verdict.startswith("Too few to tell: no impression")
    assert canary(random, 50, canary_noise=3).verdict.startswith("Too few to tell: each version needs about 20")
    bucket, logit, clicked = traffic(random, 2000, -2.5)
    three_users = added_up(np.concatenate([rows(arm, bucket % 3, logit + arm, clicked) for arm in (0, 1)]))
    assert compare(SHADOW, three_users).verdict.startswith("Too few to tell: a handful of users")
