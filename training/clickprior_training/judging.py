"""Putting a candidate and the live version before the gate, and saying in words what came of it."""

from typing import NamedTuple

import numpy as np

from clickprior.arrays import take
from clickprior.models.model import Model
from clickprior_training.evaluate import gate
from clickprior_training.evaluate.evaluation import Predictions, served_predictions
from clickprior_training.planning import Plan
from clickprior_training.progress import Progress
from clickprior_training.replay import survey
from clickprior_training.replay.dataset import Dataset
from clickprior_training.replay.scoring import replayed

MORE_OFTEN_MISSING = 0.3
"""A field that is missing in so much more of the gate's rows than of training's is named as a cause."""


class Verdict(NamedTuple):
    summary: str
    refusals: list[str]
    waiting: str = ""  # what the gate needs before it can tell


def judge(candidate: Model, live: Model, plan: Plan, dataset: Dataset, progress: Progress) -> Verdict:
    new = served_predictions(candidate, dataset.windows(dataset.test))
    rival_predictions = _rival_predictions(new, live, plan, dataset, progress)
    found = gate.judge(new, rival_predictions, aggregated=dataset.config.is_aggregated)
    learnt_by = "neither has" if plan.live_is_rival else "the candidate has not"
    rival = f"version {live.version}" if plan.live_is_rival else "a constant rate"
    summary = (
        f"On {len(new.label):,} rows that {learnt_by} learnt from, log loss is {found.candidate_loss:.5f} for the "
        f"candidate, trained {'from the live weights' if plan.parent else 'afresh'}, and {found.live_loss:.5f} for "
        f"{rival}."
    )
    if found.passes:
        bound = f"better by {-found.worst_case:.2%}" if found.worst_case < 0 else f"{found.worst_case:.2%} worse"
        return Verdict(f"{summary} At worst it is {bound}.", [])
    summary = " ".join([summary, *_absent_fields(candidate, dataset)])
    if found.refusals:
        return Verdict(summary, list(found.refusals))
    waiting = (
        f"Too few clicks to tell whether it is within {gate.MARGIN:.0%} of {rival}: those rows have {found.clicks:,}, "
        f"and about {found.clicks_needed - found.clicks:,} more are needed among them."
    )
    return Verdict(summary, [], waiting)


def _rival_predictions(new: Predictions, live: Model, plan: Plan, dataset: Dataset, progress: Progress) -> Predictions:
    """A live version that has learnt the test rows is no fair rival, and the usual click rate stands in for it."""
    if not plan.live_is_rival:
        return new._replace(probability=np.full_like(new.probability, plan.usual_rate))
    if (live.features.spec.fields, live.features.keys.names) == (dataset.config.fields, dataset.keys.names):
        dataset.read_tastes(live.features.tastes)
        return served_predictions(live, dataset.windows(dataset.test))
    log = plan.log(live.features.spec.fields, progress)
    opening = plan.opening(live.features.keys, progress)
    windows = replayed(live, log, dataset.test, dataset.config.counts.delay_seconds, opening)
    return take(served_predictions(live, windows), ~plan.skipped[dataset.test.start : dataset.test.stop])


def _absent_fields(candidate: Model, dataset: Dataset) -> list[str]:
    """Such as a new field, which the log has and the ad server does not send yet."""
    in_training = candidate.manifest.missing_shares
    in_test = survey.missing_shares(dataset.config.fields, dataset.chunks(dataset.test))
    return [
        f"{name} is missing in {share:.0%} of those rows and in {in_training[name]:.0%} of training's, so the "
        "candidate could not show what it gains from it. Send it with events, and retrain when they have come."
        for name, share in in_test.items()
        if share > in_training[name] + MORE_OFTEN_MISSING or share == 1
    ]
