"""Counting events in a store, each exactly once.

An impression and its click share a *mark*: the impression's time, score and cell names once it has come,
and one more byte once the click has. Marks are claimed in the same atomic commit that adds the counts, so a
repeat finds its mark and adds nothing.

A sharded store cannot do that in one commit. There the mark is claimed first, and each shard then claims a
*receipt* with its part of the counts. A repeat finishes whichever shards lack theirs.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from operator import mul
from typing import Any

import numpy as np

from clickprior.arrays import Array, Tokens
from clickprior.attributes.fields import Group, Source
from clickprior.counts.cells import CELL
from clickprior.counts.counting import Counts, Events
from clickprior.counts.keys import AD, ALWAYS, USER, Key, Keys, sides_for
from clickprior.counts.records import Records, lifetimes, split
from clickprior.errors import FieldError, Unavailable
from clickprior.schemas import Event
from clickprior.store import catalogue, names, totals
from clickprior.store.base import Append, CompareAndSet, Store
from clickprior.store.metadata import Metadata, amend
from clickprior.store.names import SHARDS

_TIME, _SCORE, _TALLY, _CELLS = range(4)  # a mark's 8-byte words
_NOTHING, _SHOWN, _CLICKED = range(3)
_ATTEMPTS = 50

Log = Callable[[list[Event]], Awaitable[None]]
OnCounted = Callable[[Tokens, Records, float], None]


class Counter:
    def __init__(
        self, store: Store, dedupe_seconds: float, log: Log | None = None, on_counted: OnCounted | None = None
    ) -> None:
        """New events go to `log` before they are counted. `on_counted` gets the shared records that changed."""
        self.wanted: list[Key] = list(ALWAYS)  # what an empty store starts to count
        self._store, self._ttl, self._log, self._on_counted = store, max(1, round(dedupe_seconds)), log, on_counted
        self._stored_ledger: bytes | None = None

    @staticmethod
    def warm_up() -> None:
        """Load the compiled loops that counting needs."""
        counts, one = Counts(Keys(ALWAYS, *sides_for([]))), np.ones(1, np.uint64)
        added = counts.count(Events(np.ones(1), np.ones(1), np.zeros(1), one, np.ones((1, len(ALWAYS)), np.uint64)))
        counts.records.add(one, added[0, :1])
        counts.records.load(one, split(*counts.records.cells(one)))

    async def count(self, events: Sequence[Event]) -> list[bool]:
        """Whether each event was new. If this raises, some may have been counted, and repeating it is safe."""
        accepted = [False] * len(events)
        for _ in range(_ATTEMPTS):
            if await self._attempt(events, accepted):
                return accepted
        raise Unavailable("Other writers keep sending the same events.")

    async def _attempt(self, events: Sequence[Event], accepted: list[bool]) -> bool:
        own = [names.mark(event["id"]) for event in events]
        mark_names = list(dict.fromkeys(own))
        ad_ids = list({event["ad"]["id"] for event in events if "ad" in event})
        ledger, *stored = await self._store.read([names.METADATA, *mark_names, *map(names.listing, ad_ids)])
        await self._follow(ledger)
        before = {name: mark or b"" for name, mark in zip(mark_names, stored, strict=False)}
        listed = dict(zip(ad_ids, map(catalogue.attributes, stored[len(mark_names) :]), strict=True))

        after, fresh, shown, click_times = dict(before), {}, {}, {}
        stamp = {"received": round(time.time(), 3), "store": self._ledger.id, "keys": len(self._keys.names)}
        for index, (name, event) in enumerate(zip(own, events, strict=True)):
            if event["type"] == "click":
                if len(after[name]) % 2 == 0:
                    after[name] += b"c"
                    fresh[index], click_times[name] = event | stamp, event["timestamp"]
            elif len(before[name]) < 8 and name not in shown:
                ad = event["ad"] if "store" in event else catalogue.merged(listed[event["ad"]["id"]], event["ad"])
                fresh[index] = shown[name] = {**event, "ad": ad, **stamp}
        for name, words in zip(shown, self._words(list(shown.values())), strict=True):
            after[name] = words + after[name]
        if fresh and self._log:
            await self._log(list(fresh.values()))

        claims = [
            CompareAndSet(name, before[name], mark, self._ttl) for name, mark in after.items() if mark != before[name]
        ]
        if self._store.sharded:
            lost = await self._store.commit(claims)
            done = not lost and not await self._add(after, None, click_times, [])
        else:
            lost = await self._add({claim.name: claim.value for claim in claims}, before, click_times, claims)
            done = not lost
        for index in fresh:
            accepted[index] |= own[index] not in lost
        return done

    async def _follow(self, stored: bytes | None) -> None:
        if stored is None or stored != self._stored_ledger:
            self._ledger = Metadata.parse(stored) if stored else await amend(self._store, self.wanted)
            self._sides = sides_for(self._ledger.keys)
            self._keys, self._stored_ledger = Keys(self._ledger.keys, *self._sides), stored
            self._counts = Counts(self._keys)

    def _words(self, impressions: list[Any]) -> list[bytes]:
        """Each impression's part of its mark."""
        if not impressions:
            return []
        try:
            viewer, ad = (side.read(impressions) for side in self._sides)
        except FieldError:  # in a column that is counted for some other version than the one that checked it
            sources: tuple[Source, ...] = ("user", "context", "ad")
            readable = [{s: Group(categories=list(row[s])).readable(row[s]) for s in sources} for row in impressions]
            viewer, ad = (side.read(readable) for side in self._sides)
        words = np.zeros((len(impressions), _CELLS + len(self._keys.names)), np.uint64)
        words.view(np.float64)[:, :_TALLY] = [(row["timestamp"], row.get("score") or 0) for row in impressions]
        words[:, _TALLY] = [
            totals.tally_of(row["model_version"]) if row.get("model_version") and row.get("score") is not None else 0
            for row in impressions
        ]
        words[:, _CELLS:] = self._keys.cells(viewer.tokens, ad.tokens)
        return words.view(f"V{words.shape[1] * 8}").ravel().tolist()  # type: ignore[no-any-return]

    async def _add(
        self,
        marks: dict[bytes, bytes],
        before: dict[bytes, bytes] | None,
        click_times: dict[bytes, float],
        claims: list[CompareAndSet],
    ) -> set[bytes]:
        """Bring the counts up to the marks, from `before` or else from the receipts. Returns the claims lost."""
        store, keys, width = self._store, self._keys, 8 * (_CELLS + len(self._keys.names))
        marks = {name: mark for name, mark in marks.items() if len(mark) > 1}
        if not marks:
            return await store.commit(claims) if claims else set()
        padded = b"".join([mark[: min(len(mark) & ~7, width)].ljust(width, b"\0") for mark in marks.values()])
        words = np.frombuffer(padded, np.uint64).reshape(len(marks), -1)
        times, cells = words.view(np.float64)[:, _TIME], words[:, _CELLS:]
        records = keys.records(cells[:, USER], cells)
        shards = records % SHARDS if store.sharded else np.zeros_like(records)
        goal = np.array([_stage(mark) for mark in marks.values()])[:, None]

        places = (np.arange(len(marks), dtype=np.uint64)[:, None] * SHARDS + shards)[cells != 0]
        pairs, pair_of = np.unique(places if before is None else places[:0], return_inverse=True)
        mark_names = list(marks)
        receipts = [names.receipt(pair % SHARDS, mark_names[pair // SHARDS]) for pair in pairs.tolist()]
        total_names = totals.copies(totals.TOTAL, store)
        scored = (words[:, _TALLY] + shards[:, AD])[words[:, _TALLY] != 0]
        needed = np.unique(np.concatenate([records[cells != 0], scored, np.array(total_names, np.uint64)]))
        read_at = time.monotonic()
        stored = await store.read([*receipts, *names.records(needed)])
        held = dict(zip(needed.tolist(), stored[len(receipts) :], strict=True))
        reached = np.full(cells.shape, _CLICKED)
        if before is None:
            stages = [int(receipt or _NOTHING) for receipt in stored[: len(receipts)]]
            reached[cells != 0] = np.array(stages)[pair_of]
            claims = [
                CompareAndSet(name, seen or b"", b"%d" % wanted, self._ttl)
                for name, seen, stage, wanted in zip(
                    receipts, stored, stages, goal[pairs // SHARDS, 0].tolist(), strict=False
                )
                if stage < wanted
            ]
        else:
            reached[:] = np.array([_stage(before[name]) for name in marks])[:, None]
        if not claims:
            return set()

        # Row i of `owed` is mark i's impression, and row n + i is its click.
        owed = np.concatenate([reached < _SHOWN, (reached < _CLICKED) & (goal == _CLICKED)])
        arrivals = np.concatenate([times, np.maximum(times, [click_times.get(name, 0.0) for name in marks])])
        order = np.argsort(arrivals, kind="stable")
        order = order[owed[order].any(axis=1)]
        mark, clicks = order % len(marks), (order >= len(marks)).astype(np.float64)
        counts = self._counts
        counts.records.clear()
        counts.records.load(needed, list(held.values()))
        counts.total = totals.total_of([held[name] for name in total_names])
        added = counts.count(Events(times[mark], 1 - clicks, clicks, cells[mark, USER], cells[mark] * owed[order]))

        by_ad = added["name"][:, AD] != 0
        tally_names, tally_cells = totals.for_events(
            added[by_ad, AD],
            shards[mark[by_ad], AD],
            words[mark[by_ad], _TALLY],
            words.view(np.float64)[mark[by_ad], _SCORE],
        )
        counts.records.add(tally_names, tally_cells)
        counted = added["name"] != 0
        appends = appends_for(
            np.concatenate([records[mark][counted], tally_names]),
            np.concatenate([added[counted], tally_cells], dtype=CELL, casting="no"),
            held,
            counts.records,
        )
        lost = await store.commit(claims, appends)
        if not lost and self._on_counted:
            self._on_counted(np.unique(records[(cells != 0) & ~keys.table["personal"]]), counts.records, read_at)
        return lost


def _stage(mark: bytes) -> int:
    return _NOTHING if len(mark) < 8 else _SHOWN + len(mark) % 2


def appends_for(records: Tokens, cells: Array, held: dict[int, bytes | None], merged: Records) -> list[Append]:
    """One append for each record. One that would be much longer than it need be is rewritten merged."""
    touched, sizes = np.unique(records, return_counts=True)
    cells = cells.take(np.argsort(records, kind="stable"))
    seen = [held[name] or b"" for name in touched.tolist()]
    stored_sizes = np.fromiter(map(len, seen), np.int64, len(seen)) // CELL.itemsize
    rewrite = stored_sizes + sizes >= 1.3 * merged.slots_of(touched)["size"] + 2
    replaced = map(mul, seen, rewrite.tolist())
    wholes = split(*merged.cells(touched * rewrite))
    return list(map(Append, names.records(touched), split(cells, sizes), replaced, wholes, lifetimes(cells, sizes)))
