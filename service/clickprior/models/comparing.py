"""A canary or a shadow beside the live version: their figures, the differences, and a verdict."""

from typing import NamedTuple

from clickprior.arrays import Array
from clickprior.models.intervals import Figure, Gap, effective_buckets, normalised_entropy, ratio
from clickprior.models.pointer import Pointer
from clickprior.schemas import Compared, Comparison, Difference, Differences, TrialRole
from clickprior.store.base import Store
from clickprior.store.trials import Trial, read_sums

LEAST_CLICKS, LEAST_BUCKETS = 20, 10
VERDICT_CONFIDENCE = 0.995
"""Stricter than the intervals, since a verdict rests on two figures and is looked at again and again."""
ALIKE_LOG_LOSS, ALIKE_CLICK_RATE = 0.01, 0.02
"""Versions are alike once they are known to differ by less than these shares."""
_ROUNDING = 1e-6


class _Figures(NamedTuple):
    click_rate: Figure
    log_loss: Figure
    calibration: Figure
    normalised_entropy: Figure


class _Gaps(NamedTuple):
    click_rate: Gap
    log_loss: Gap
    calibration: Gap
    normalised_entropy: Gap


async def read_comparisons(store: Store, pointer: Pointer) -> list[Comparison]:
    return [compare(trial, await read_sums(store, trial)) for trial in pointer.trials()]


def compare(trial: Trial, sums: Array) -> Comparison:
    """`sums` is [arms, buckets]."""
    live, tried = _compared(trial.live_version, sums[0]), _compared(trial.version, sums[1])
    buckets = min(effective_buckets(arm["impressions"]) for arm in sums)
    if lack := _lack(trial.role, live, tried, buckets):
        differences, verdict = Differences(), f"Too few to tell: {lack}."
    else:
        of_live, of_tried = map(_figures, sums)
        gaps = _Gaps(*(Gap.between(*pair, buckets) for pair in zip(of_live, of_tried, strict=True)))
        differences = Differences(
            click_rate=_difference(gaps.click_rate) if trial.role == "canary" else None,
            log_loss=_difference(gaps.log_loss),
            calibration=_difference(gaps.calibration),
        )
        verdict = _verdict(trial.role, of_live, gaps)
    return Comparison(
        role=trial.role, since=trial.since, live=live, tried=tried, differences=differences, verdict=verdict
    )


def _compared(version: str, sums: Array) -> Compared:
    impressions, clicks = round(sums["impressions"].sum()), round(sums["clicks"].sum())
    return Compared(
        version=version,
        impressions=impressions,
        clicks=clicks,
        click_rate=clicks / impressions if impressions else None,
        log_loss=sums["loss"].sum() / impressions if impressions else None,
        calibration=sums["predicted_clicks"].sum() / clicks if clicks else None,
    )


def _lack(role: TrialRole, live: Compared, tried: Compared, buckets: float) -> str | None:
    if not live.impressions and not tried.impressions:
        needed = " with a user, a score and a model_version" if role == "canary" else " and sampled"
        return f"no impression has been reported{needed} yet"
    if min(_expected_clicks(live, tried)) < LEAST_CLICKS:
        counts = f"The {role} has {tried.clicks:,}, and the live version {live.clicks:,}"
        return f"each version needs about {LEAST_CLICKS} clicks. {counts}"
    if buckets < LEAST_BUCKETS:
        return "a handful of users had most of the impressions"
    if any(arm.clicks in (0, arm.impressions) for arm in (live, tried)):
        return "one version has no clicks, or nothing else. Check that impressions and clicks are both reported"
    return None


def _expected_clicks(*arms: Compared) -> list[float]:
    """At the rate of both together, so that a version which loses its clicks does not escape a verdict."""
    click_rate = sum(arm.clicks for arm in arms) / sum(arm.impressions for arm in arms)
    return [arm.impressions * click_rate for arm in arms]


def _figures(sums: Array) -> _Figures:
    click_rate, log_loss = ratio(sums["clicks"], sums["impressions"]), ratio(sums["loss"], sums["impressions"])
    calibration = ratio(sums["predicted_clicks"], sums["clicks"])
    return _Figures(click_rate, log_loss, calibration, normalised_entropy(log_loss, click_rate))


def _difference(gap: Gap) -> Difference:
    margin = gap.margin(0.95)
    return Difference(estimate=gap.estimate, low=gap.estimate - margin, high=gap.estimate + margin)


def _verdict(role: TrialRole, live: _Figures, gaps: _Gaps) -> str:
    """Clicks come first. A canary that picks better ads has more of them, which alone raises its log loss.

    So a log loss counts only if it also differs once it is normalised by the click rate.
    """
    click_rate_change = gaps.click_rate.estimate / live.click_rate.value
    if _is_clear(gaps.click_rate):
        judgement = "better" if click_rate_change > 0 else "worse"
        return f"The {role} is {judgement}: its click rate is {_in_words(click_rate_change)} than the live version's."
    loss_change = gaps.log_loss.estimate / live.log_loss.value
    if _is_clear(gaps.normalised_entropy) and loss_change * gaps.normalised_entropy.estimate > 0:
        judgement = "better" if loss_change < 0 else "worse"
        clicks = " The click rates do not clearly differ." if role == "canary" else ""
        return f"The {role} is {judgement}: its log loss is {_in_words(loss_change)} than the live version's.{clicks}"
    alike_in_loss = _is_within(gaps.normalised_entropy, ALIKE_LOG_LOSS * live.normalised_entropy.value)
    if alike_in_loss and _is_within(gaps.click_rate, ALIKE_CLICK_RATE * live.click_rate.value):
        return f"The {role} and the live version are alike: any difference is small."
    return "Too few to tell: the differences so far could be chance."


def _is_clear(gap: Gap) -> bool:
    return abs(gap.estimate) > gap.margin(VERDICT_CONFIDENCE) + _ROUNDING


def _is_within(gap: Gap, limit: float) -> bool:
    return abs(gap.estimate) + gap.margin(0.95) < limit


def _in_words(change: float) -> str:
    """A relative change.

    >>> _in_words(-0.095), _in_words(0.0004)
    ('9.5% lower', '0.04% higher')
    """
    return f"{100 * abs(change):.3g}% {'higher' if change > 0 else 'lower'}"
