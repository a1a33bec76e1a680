"""Picking keys one at a time, by the log loss that each saves for its cost, until the budget is spent."""

import json
import logging
from typing import NamedTuple

from clickprior.arrays import Array, join, take
from clickprior.counts.keys import Key, describe
from clickprior_training.config import Config
from clickprior_training.keys.candidates import Cost, candidates
from clickprior_training.keys.evidence import Evidence
from clickprior_training.logs.rows import Rows
from clickprior_training.logs.sorted_log import RUN_ROWS, SortedLog

BUDGET = Cost(points=12, user_bytes=16_000)
SAMPLE_ROWS = 300_000
"""The newest training rows are the evidence."""
LEAST_NATS, LEAST_PERSONAL_NATS = 6.0, 2.0
"""Against chance. Personal keys need less: there are few to try, and their gain grows as users' records fill."""
LEARNT_OF_ADS, LEARNT_OF_CATEGORIES = 0.5, 1.5
"""The network is credited with this multiple of a frozen effect's gain. An id's vector learns crosses poorly.
Categories learn them well, and the frozen effect understates that, since the live one has half as many rows again."""
LEAST_SHARE_PER_POINT = 0.0001
"""Of the log loss."""
SHORTLIST = 16
"""After the first pick, only so many of the best are scored again."""


class Pick(NamedTuple):
    key: Key
    saved_share: float  # of the log loss, beyond the embeddings and the earlier picks
    cost: Cost


class KeyChoice(NamedTuple):
    picks: list[Pick]
    rows: int

    @property
    def keys(self) -> list[Key]:
        return [pick.key for pick in self.picks]

    def __str__(self) -> str:
        if not self.picks:
            return f"Count keys: in {self.rows:,} training rows, none beyond the ids earns its cost."
        lines = [f"Count keys, chosen on {self.rows:,} training rows:"]
        for key, saved_share, cost in self.picks:
            size = f", up to {cost.user_bytes:,} bytes a user" if cost.user_bytes else ""
            lines.append(f"  {describe(key)}: {saved_share:.2%} less log loss, cost {cost.points}{size}")
        points, user_bytes = map(sum, zip(*(pick.cost for pick in self.picks), strict=True))
        lines.append(f"Cost {points} of {BUDGET.points}, and {user_bytes:,} of {BUDGET.user_bytes:,} bytes a user.")
        lines.append(f"To keep them, write under [counts]: keys = {json.dumps(self.keys, ensure_ascii=False)}")
        return "\n".join(lines)

    def log(self) -> None:
        logging.getLogger("clickprior").info("%s", self)


def with_chosen_keys(
    config: Config, log: SortedLog, train: range | None = None, skipped: Array | None = None
) -> Config:
    """The config itself, if it names its keys. Otherwise the choice is logged."""
    if not config.chooses_keys:
        return config
    choice = choose_keys(config, log, train, skipped)
    choice.log()
    return config.with_keys(choice.keys)


def choose_keys(config: Config, log: SortedLog, train: range | None = None, skipped: Array | None = None) -> KeyChoice:
    """On the rows `train` that are not `skipped`, or else on the config's split. The same rows give the same keys."""
    if train is None:
        train = range(int(log.size * (1 - config.split.test - config.split.validation)))
    if not (sample := train[-SAMPLE_ROWS:]):
        return KeyChoice([], 0)
    rows = join(list(log.chunks(sample.start, sample.stop, RUN_ROWS)))
    kept = rows.weight > 0
    if skipped is not None:
        kept &= ~skipped[sample.start : sample.stop]
    rows = take(rows, kept)
    has_both_outcomes = rows.label.any() and not rows.label.all()
    return KeyChoice(_picks(config, rows) if has_both_outcomes else [], len(rows.time))


def _picks(config: Config, rows: Rows) -> list[Pick]:
    evidence = Evidence(rows, config.fields, config.counts.delay_seconds)
    costs = _start(evidence, config)
    loss, budget, picks = evidence.loss, BUDGET, list[Pick]()
    while True:
        gains = {key: _gain(evidence, key) for key, cost in costs.items() if budget.covers(cost)}
        worthy = [key for key, gain in gains.items() if gain >= _least_gain(key, costs[key], loss)]
        if not worthy:
            return picks
        best, *others = sorted(worthy, key=lambda key: -gains[key] / costs[key].points)
        picks.append(Pick(best, gains[best] / loss, costs[best]))
        evidence.add(evidence.live(evidence.cells(best)).shift)
        budget = budget.less(costs[best])
        costs = {key: costs[key] for key in others[:SHORTLIST]}


def _start(evidence: Evidence, config: Config) -> dict[Key, Cost]:
    """Predict what any model knows, from its categories and the ids' counts. Returns the candidates."""
    columns = [str(column) for side in (config.fields.viewer_side, config.fields.ad_side) for column in side.tokens[1:]]
    cells = {column: evidence.cells((column,)) for column in columns}
    strengths = {column: evidence.frozen(own).gain for column, own in cells.items() if own.size > 1}
    categories = sorted(strengths, key=lambda column: -strengths[column])
    for column in sorted(categories, key=lambda column: cells[column].size):
        evidence.add(evidence.frozen(cells[column]).shift)
    for key in [(), *config.keys]:
        evidence.add(evidence.live(evidence.cells(key)).shift)
    ids = [key[0] for key in config.keys if len(key) == 1]
    return candidates(ids, categories, {column: own.size for column, own in cells.items()})


def _least_gain(key: Key, cost: Cost, loss: float) -> float:
    return max(LEAST_PERSONAL_NATS if "user.id" in key else LEAST_NATS, LEAST_SHARE_PER_POINT * loss * cost.points)


def _gain(evidence: Evidence, key: Key) -> float:
    """Less what the network would learn anyway."""
    cells = evidence.cells(key)
    gain = evidence.live(cells).gain
    if "user.id" in key or gain < LEAST_NATS:
        return gain
    return gain - (LEARNT_OF_ADS if "ad.id" in key else LEARNT_OF_CATEGORIES) * evidence.frozen(cells).gain
