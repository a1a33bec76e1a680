"""Adding impressions and clicks to the sums of a canary or a shadow, each exactly once.

An impression that takes part gets a ticket before it is counted, with its scores. Once it or its click has been
counted, the ticket is settled: one commit, in the ticket's shard, adds what the sums lack and notes that they have it.
So a click finds its scores, and a repeat finishes what a killed worker began.
"""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct, msgpack
from msgspec.structs import replace

from clickprior.attributes.values import as_user_id, token
from clickprior.errors import Unavailable
from clickprior.events.commits import ATTEMPTS
from clickprior.events.state import GRACE_SECONDS, Stage
from clickprior.schemas import Event
from clickprior.store import names, trials
from clickprior.store.base import CompareAndSet, Store
from clickprior.store.trials import BUCKETS, Arm, Trial

LATE_SECONDS = 86_400
"""An impression from this long before a canary began was reported late. An older one is from a log that is replayed."""

Rescore = Callable[[Trial, Sequence[Event]], Awaitable[Mapping[str, tuple[float, float]]]]
"""The live version's score and the shadow's, by id, for a sample of the impressions."""


class _Entry(NamedTuple):
    trial_id: int
    arm: Arm
    score: float


class _Ticket(Struct, gc=False, frozen=True, array_like=True):
    closes: float  # with its event's id
    bucket: int
    entries: list[_Entry]
    settled: Stage = Stage.NOTHING

    def replacing(self, name: bytes, stored: bytes | None, now: float) -> CompareAndSet:
        ttl_seconds = max(math.ceil(self.closes - now), 0) + GRACE_SECONDS
        return CompareAndSet(name, stored or b"", msgpack.encode(self), ttl_seconds)

    def row(self, entry: _Entry, stage: Stage) -> tuple[float, ...]:
        """The `ROW` that takes it to this stage. An impression is charged as a non-click, and a click pays the rest."""
        shown, clicked = self.settled == Stage.NOTHING, stage == Stage.CLICKED
        score = min(max(entry.score, 1e-7), 1 - 1e-7)
        loss = (clicked - shown) * math.log1p(-score) - clicked * math.log(score)
        return entry.arm, self.bucket, shown, clicked, shown * score, loss


_decode = msgpack.Decoder(_Ticket).decode


def _if_open(stored: bytes | None, now: float) -> _Ticket | None:
    ticket = _decode(stored) if stored else None
    return ticket if ticket and now < ticket.closes else None


class Tickets:
    def __init__(self, store: Store, running: Sequence[Trial], rescore: Rescore) -> None:
        self._store, self._running, self._rescore = store, running, rescore

    async def issue(self, impressions: Sequence[Event], closes: Mapping[str, float], now: float) -> None:
        """For impressions that have not been counted yet. One that has a ticket keeps it."""
        entries = await self._entries(impressions)
        tickets = {
            names.trial_ticket(event["id"]): _Ticket(closes[event["id"]], _bucket(event), entries[event["id"]])
            for event in impressions
            if event["id"] in entries
        }
        for _ in range(ATTEMPTS):
            held = zip(tickets, await self._store.read(list(tickets)), strict=True)
            writes = [tickets[name].replacing(name, stored, now) for name, stored in held if not _if_open(stored, now)]
            if not writes or not await self._store.commit(writes):
                return
        raise Unavailable("Other writers keep sending the same events.")

    async def _entries(self, impressions: Sequence[Event]) -> dict[str, list[_Entry]]:
        entries: dict[str, list[_Entry]] = defaultdict(list)
        for trial in self._running:
            trial_id = trial.id
            if trial.role == "shadow":
                for event_id, scores in (await self._rescore(trial, impressions)).items():
                    entries[event_id] += [_Entry(trial_id, arm, scores[arm]) for arm in Arm]
            else:
                for event in impressions:
                    if (arm := _arm(trial, event)) is not None:
                        entries[event["id"]].append(_Entry(trial_id, arm, event["score"]))
        return entries

    async def settle(self, stages: Mapping[str, Stage], now: float) -> None:
        """`stages` is what has been counted of each id."""
        ticket_names = list(map(names.trial_ticket, stages))
        for _ in range(ATTEMPTS):
            writes, rows = [], defaultdict(list)
            held = await self._store.read(ticket_names)
            for (event_id, stage), name, stored in zip(stages.items(), ticket_names, held, strict=True):
                if (ticket := _if_open(stored, now)) and ticket.settled < stage:
                    writes.append(replace(ticket, settled=stage).replacing(name, stored, now))
                    shard = names.shard_of_event(event_id) if self._store.sharded else 0
                    for entry in ticket.entries:
                        rows[names.trial_sums(entry.trial_id, shard)].append(ticket.row(entry, stage))
            if not writes:
                return
            records = zip(rows, await self._store.read(list(rows)), strict=True)
            appends = [trials.append(name, np.array(rows[name], trials.ROW), stored) for name, stored in records]
            if not await self._store.commit(writes, appends):
                return
        raise Unavailable("Other writers keep sending the same events.")


def _arm(canary: Trial, impression: Event) -> Arm | None:
    """None for an impression that only the live version could have had: it has no user, or came before the canary."""
    early = canary.since is not None and 0 < canary.since - impression["timestamp"] < LATE_SECONDS
    if early or not as_user_id(impression["user"].get("id")) or impression.get("score") is None:
        return None
    return {canary.live_version: Arm.LIVE, canary.version: Arm.TRIED}.get(impression.get("model_version", ""))


def _bucket(impression: Event) -> int:
    """An impression without a user counts as a user of its own."""
    return token(as_user_id(impression["user"].get("id")) or impression["id"], token("bucket")) % BUCKETS
