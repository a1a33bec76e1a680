"""Whatever happens, and in whatever order, after a backfill the store equals a plain count."""

import itertools
import os
import random
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

from clickprior import files
from clickprior.attributes.fields import Fields
from clickprior.bodies import Listing
from clickprior.counts.cells import CELL, lifetime_totals
from clickprior.counts.keys import AD, ALWAYS, USER, Keys, sides_for
from clickprior.counts.records import Records
from clickprior.events.cataloguing import Cataloguer
from clickprior.events.event_log import EventLog
from clickprior.events.intake import Intake
from clickprior.schemas import EventsRequest
from clickprior.store import catalogue, with_store
from clickprior.store.catalogue import USERS
from clickprior.store.metadata import read_metadata
from clickprior.store.redis import RedisStore
from clickprior.store.sqlite import SqliteStore
from clickprior.store.watch import Watch
from clickprior_training.backfill import backfill
from clickprior_training.config import parse_config
from clickprior_training.history import attachments, catalogue_table, counting, erasing, pruning, table, tidying
from tests.conftest import settings_in
from tests.support.logs import totals

START, WINDOW_SECONDS, DAY = 1_780_000_000, 3600, 86_400
ADS = ("a1", "a2", "a3")
SEEDS, STEPS = range(int(os.environ.get("HISTORY_SEEDS", "2"))), 60
WRITES = (
    (SqliteStore, "commit"),
    (RedisStore, "commit"),
    (table, "write_deltalake"),
    (catalogue_table, "write_deltalake"),
    (EventLog, "write"),
    (EventLog, "seal"),
    (EventLog, "remove"),
    (attachments.Folder, "write"),
    (attachments.Folder, "remove"),
)


class Killed(Exception):
    pass


@dataclass
class Shown:
    time: float
    user: str
    ad: str
    clicked: bool = False
    sent: bool = True  # or else it is in the exports only


@dataclass
class EventId:
    """What an id means until it closes."""

    closes: float
    shown: Shown | None = None
    clicked: bool = False


@contextmanager
def killed_at(moment):
    """The moments are just before and just after each write. A killed process writes nothing more."""
    moments = itertools.count()

    def check():
        if next(moments) >= moment:
            raise Killed

    def dying(write):
        def plain(*arguments, **options):
            check()
            result = write(*arguments, **options)
            check()
            return result

        async def awaited(*arguments, **options):
            check()
            result = await write(*arguments, **options)
            check()
            return result

        return awaited if write.__name__ == "commit" else plain

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for owner, name in WRITES:
            patch.setattr(owner, name, dying(getattr(owner, name)))
        yield


class Machine:
    """A deployment with two stores, beside a plain list of what has been shown."""

    def __init__(self, folder, nodes, seed):
        self.folder, self.nodes, self.random = folder, nodes, random.Random(seed)
        self.now = float(START)
        shared = {"event_log": str(folder / "log"), "dedupe_hours": WINDOW_SECONDS / 3600}
        self.settings = settings_in(folder / "first", nodes[0].url if nodes else None).model_copy(update=shared)
        self.other = settings_in(folder / "second").model_copy(update=shared)
        self.numbers = itertools.count()
        self.users, self.erased = [self.new_name("u") for _ in range(4)], set()
        self.shown, self.ids, self.sent, self.ages = [], {}, [], {}
        self.unfinished = None  # the config of an import that was killed
        self.kept_since = 0.0  # older rows may have been pruned, and can get no click

    def clock(self):
        self.now += 0.001
        return self.now

    def new_name(self, start):
        return f"{start}{next(self.numbers)}"

    def impression(self, event_id):
        self.now += 17
        user, ad = {"id": self.random.choice(self.users)}, self.random.choice(ADS)
        return {"type": "impression", "id": event_id, "timestamp": int(self.now), "user": user, "ad": ad}

    def click(self, event_id):
        return {"type": "click", "id": event_id, "timestamp": int(self.now)}

    def known_ids(self, count):
        usable = [name for name, meant in self.ids.items() if not (meant.shown and meant.shown.user in self.erased)]
        return self.random.sample(usable[-15:], min(count, len(usable)))

    def send(self, events):
        """As a client does, which sends a batch again if it gets no answer."""

        async def run(store):
            await (watch := Watch(store, self.settings)).look()
            intake = Intake(self.settings, store, lambda changed: None, watch.is_sure)
            try:
                await intake.events(Listing.of(EventsRequest(events=events).events), Fields())
            finally:
                await intake.close()

        if self.random.random() < 0.2:
            with killed_at(self.random.randrange(8)):
                with_store(self.settings, run)
        with_store(self.settings, run)
        self.sent.append(events)
        for event in events:
            self.count(event)

    def count(self, event):
        """The rule for ids."""
        if event["id"] not in self.ids or self.now >= self.ids[event["id"]].closes:
            self.ids[event["id"]] = EventId(self.now + WINDOW_SECONDS)
        meant = self.ids[event["id"]]
        if event["type"] == "click":
            meant.clicked = True
        elif not meant.shown:
            meant.shown = Shown(event["timestamp"], event["user"]["id"], event["ad"])
            self.shown.append(meant.shown)
        if meant.shown:
            meant.shown.clicked = meant.clicked

    def is_open(self, event_id):
        return self.now < self.ids[event_id].closes

    def avoid_a_closing_moment(self):
        """The machine reads the clock a moment after the service does."""
        while any(-5 < meant.closes - self.now < 5 + 17 * 6 for meant in self.ids.values()):
            self.now += 17

    def sends(self):
        shown = [self.impression(self.new_name("e")) for _ in range(self.random.randint(1, 5))]
        self.send(shown + [self.click(event["id"]) for event in shown if self.random.random() < 0.3])

    def repeats(self):
        events = self.random.choice(self.sent[-4:]) if self.sent else []
        users = {event["user"]["id"] for event in events if "user" in event}
        first = all(
            self.is_open(event["id"]) and self.ids[event["id"]].closes < self.closes_of(event) for event in events
        )
        if first and not users & self.erased:
            self.send(events)

    def closes_of(self, event):
        """A little after the latest moment at which its id can close, if the id has not been used again since."""
        return event["timestamp"] + WINDOW_SECONDS + 17 * 6

    def clicks_early(self):
        self.send([self.click(self.new_name("e"))])

    def clicks_late(self):
        self.send([self.click(event_id) for event_id in self.known_ids(4)])

    def reuses_ids(self):
        self.send([self.impression(event_id) for event_id in self.known_ids(4)])

    def puts_a_user(self):
        user = self.random.choice(self.users)
        self.ages[user] = self.new_name("age")

        async def run(store):
            cataloguer = Cataloguer(self.settings.event_log_url, store)
            await cataloguer.put(USERS, Listing.of([{"id": user, "age": self.ages[user]}]), Fields())
            cataloguer.close()

        with_store(self.settings, run)

    def waits(self):
        self.now += self.random.choice([1000, 2500, 4000, DAY])

    def export(self):
        """All that was ever shown, with rows that the service never saw, and clicks on those that came late."""
        for _ in range(self.random.randint(1, 3)):
            event = self.impression("")
            self.shown.append(Shown(event["timestamp"], event["user"]["id"], event["ad"], sent=False))
        for shown in self.shown[-12:]:
            shown.clicked |= not shown.sent and shown.time >= self.kept_since and self.random.random() < 0.3
        rows = [(shown.time + shown.sent, shown.user, shown.ad, int(shown.clicked)) for shown in self.shown]
        path = self.folder / self.new_name("export")
        pl.DataFrame(rows, ["t", "u", "ad", "y"], orient="row").write_parquet(path.with_suffix(".parquet"))
        log = {"path": f"{path}.parquet", "label": "y", "time": "t"}
        return parse_config({"log": log, "user": {"id": "u"}, "ad": {"id": "ad"}})

    def imports(self):
        self.unfinished = self.export()
        self.backfills()

    def is_killed_in_an_import(self):
        self.unfinished = self.export()
        self.is_killed_in_a_backfill()

    def is_killed_in_a_backfill(self):
        with killed_at(self.random.choice([self.random.randrange(16), self.random.randrange(80)])):
            backfill(self.unfinished, self.settings)

    def flushes(self):
        if self.settings.redis_url:
            for node in self.nodes:
                node.client.flushall()
        for path in self.settings.data_dir.glob("counts.sqlite*"):
            path.unlink()

    def loses_its_last_writes(self):
        """As one node does in a crash."""
        if self.settings.redis_url:
            client = self.random.choice(self.nodes).client
            saved = {name: client.dump(name) for name in client.keys()}
            self.random.choice([self.sends, self.clicks_late, self.puts_a_user])()
            client.flushall()
            for name, value in saved.items():
                client.restore(name, 0, value)

    def moves(self):
        self.settings, self.other = self.other, self.settings

    def twice(self, command):
        """Killed, and run again."""
        with killed_at(self.random.randrange(30)):
            command()
        command()

    def erases(self):
        user = self.users.pop(self.random.randrange(len(self.users)))
        self.users.append(self.new_name("u"))
        self.erased.add(user)
        self.ages[user] = None
        self.twice(lambda: erasing.erase(self.settings, [user]))

    def prunes(self):
        if self.unfinished:
            self.backfills()
        self.kept_since = self.now - DAY
        self.twice(lambda: pruning.prune(self.settings, DAY))

    def backfills(self):
        backfill(self.unfinished, self.settings)
        self.unfinished = None
        counted = defaultdict(lambda: np.zeros(2))
        for shown in self.shown:
            for name in (shown.user, shown.ad, "total") if shown.user not in self.erased else ():
                counted[name] += 1, shown.clicked
        assert totals(self.settings) == tuple(counted["total"])
        users = [*self.users, *self.erased]
        assert with_store(self.settings, lambda store: stored_counts(store, users)) == {
            name: tuple(counted[name]) for name in [*users, *ADS]
        }
        entries = with_store(self.settings, lambda store: store.read([USERS.name(user) for user in self.ages]))
        assert [catalogue.parse_attributes(entry).get("age") for entry in entries] == list(self.ages.values())

    def run(self, steps):
        weights = {
            self.sends: 6,
            self.repeats: 2,
            self.clicks_early: 1,
            self.clicks_late: 3,
            self.reuses_ids: 3,
            self.puts_a_user: 1,
            self.waits: 3,
            self.imports: 1,
            self.is_killed_in_an_import: 1,
            self.is_killed_in_a_backfill: 2,
            self.flushes: 1,
            self.loses_its_last_writes: 1,
            self.moves: 1,
            self.erases: 1,
            self.prunes: 1,
            self.backfills: 3,
        }
        for step in [*self.random.choices(list(weights), list(weights.values()), k=steps), self.backfills]:
            print(f"{self.now - START:.0f} s: {step.__name__}")
            self.avoid_a_closing_moment()
            step()


async def stored_counts(store, users):
    """The lifetime impressions and clicks of each of these users and of each ad."""
    sides, generation = sides_for(ALWAYS), (await read_metadata(store)).names
    keys, found = Keys(ALWAYS, *sides), {}
    for name, key in [*((user, USER) for user in users), *((ad, AD) for ad in ADS)]:
        viewer, ad = (side.read([{"user": {"id": name}, "ad": {"id": name}}], stored=True).tokens for side in sides)
        cells = keys.cells(viewer, ad)
        record, records = cells[:, key].copy(), Records()
        records.load(record, [(await store.read(generation.records(record)))[0] or b""])
        held = records.cells(record)[0]
        cell = np.concatenate([held[held["name"] == cells[0, key]], np.zeros(1, CELL)])[0]
        found[name] = lifetime_totals(cell, shared=key == AD)
    return found


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["embedded", "redis", "cluster"])
def test_after_a_backfill_the_store_equals_a_plain_count(kind, seed, tmp_path, request, monkeypatch):
    nodes = [] if kind == "embedded" else request.getfixturevalue(f"shared_{kind}")
    machine = Machine(tmp_path, nodes, f"{kind} {seed}")
    machine.flushes()
    monkeypatch.setattr(time, "time", machine.clock)
    monkeypatch.setattr(files, "sync", lambda path: None)  # no kill here loses the page cache
    monkeypatch.setattr(counting, "LOOK_BACK_ROWS", 4)  # so that a few rows have snapshots and compactions
    monkeypatch.setattr(counting, "ROWS_WORTH_A_SNAPSHOT", {"store": 4, "replay": 1})
    monkeypatch.setattr(tidying, "MOST_SMALL_FILES", 3)
    monkeypatch.setattr(catalogue_table, "MAX_FILES", 2)
    machine.run(STEPS)
