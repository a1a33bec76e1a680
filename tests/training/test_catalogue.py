"""What backfills, PUTs and DELETEs leave in the catalogue, in any order."""

import shutil
import time
from pathlib import Path

import polars as pl
import pytest

from clickprior.attributes.fields import Fields
from clickprior.bodies import Listing
from clickprior.events.cataloguing import Cataloguer
from clickprior.events.event_log import EventLog
from clickprior.events.intake import Intake
from clickprior.schemas import EventsRequest
from clickprior.store import catalogue, with_store
from clickprior.store.base import ANYTHING, CompareAndSet
from clickprior.store.catalogue import ADS, USERS
from clickprior.store.entries import Entry
from clickprior_training.backfill import backfill
from clickprior_training.config import parse_config
from clickprior_training.history import catalogue_table
from clickprior_training.history.catalogue_table import CatalogueTable, add_entries, erase_users, restore
from clickprior_training.history.table import Overtaken
from tests.conftest import settings_in
from tests.support.logs import impression

THEN, MONTH = 1_700_000_000, 30 * 86_400


class Deployment:
    def __init__(self, folder):
        self.folder, self.settings = folder, settings_in(folder)

    def backfill(self, at, table=None, more=None, **columns):
        """A log of the ad "7". Text is a category, and anything else a number."""
        rows = pl.DataFrame(columns or {"y": [0]}).with_columns(t=at + pl.int_range(pl.len()), ad=7, y=0, u=pl.lit("u"))
        rows.write_parquet(self.folder / "log.parquet")
        ad = {"id": "ad", "categories": [name for name in columns if rows[name].dtype == pl.String]}
        ad["numbers"] = [name for name in columns if name not in ad["categories"]]
        if table:
            pl.DataFrame({"ad": 7, **table}).write_parquet(self.folder / "ads.parquet")
            ad |= {"table": str(self.folder / "ads.parquet"), "categories": sorted({*ad["categories"], *table})}
        log = {"path": str(self.folder / "log.parquet"), "label": "y", "time": "t"}
        sections = {"log": log, "ad": ad, "counts": {"keys": []}} | (more or {})
        return backfill(parse_config(sections), self.settings, overlap="skip")

    def change(self, kind=ADS, **put):
        async def run(store):
            cataloguer = Cataloguer(self.settings.event_log_url, store)
            await (cataloguer.put(kind, Listing.of([put]), Fields()) if put else cataloguer.delete(kind, "7"))
            cataloguer.close()

        with_store(self.settings, run)

    def entry(self, kind=ADS, own_id="7"):
        return catalogue.parse_attributes(with_store(self.settings, lambda store: store.read([kind.name(own_id)]))[0])

    def send(self, *events):
        async def run(store):
            intake = Intake(self.settings, store, lambda changed: None, lambda metadata: False)
            await intake.events(Listing.of(EventsRequest(events=list(events)).events), Fields())
            await intake.close()

        with_store(self.settings, run)

    def add(self, kind, *ids, **attributes):
        """To the table only."""
        add_entries(self.settings, kind, {own: Entry.put({"id": own, **attributes}, time.time()) for own in ids})

    def restore(self, whole=False):
        return with_store(self.settings, lambda store: restore(self.settings, store, whole))

    def table_files(self, pattern="*"):
        return [path for path in Path(self.settings.history_url, "catalogue").rglob(pattern) if path.is_file()]

    def lose_the_store(self):
        for path in self.settings.data_dir.glob("counts.sqlite*"):
            path.unlink()


@pytest.fixture
def own(tmp_path):
    return Deployment(tmp_path)


def test_a_dropped_column_erases_nothing_and_an_older_log_puts_nothing_back(own):
    own.backfill(THEN, topic=["a", "b", None], price=[1, 2, 2])
    own.backfill(THEN + MONTH, price=[3])
    own.backfill(THEN - MONTH, topic=["old"], price=[9], brand=["x"])
    assert own.entry() == {"id": "7", "topic": "b", "price": 3, "brand": "x"}


def test_a_put_replaces_all_that_is_older_and_outlives_a_rebuild(own):
    own.backfill(THEN, topic=["a"], price=[1])
    own.change(id=7.0, price=2)
    for _ in range(2):
        own.backfill(THEN, topic=["a"], price=[1])
        assert own.entry() == {"id": "7", "price": 2}
        own.lose_the_store()
    own.backfill(time.time(), table={"price": ["5"], "brand": ["x"]}, topic=["newer"])
    assert own.entry() == {"id": "7", "price": 2, "topic": "newer"}


@pytest.mark.parametrize("at", [THEN, None], ids=["a past log", "a log from a clock that is a little fast"])
def test_a_deleted_ad_stays_deleted_until_it_is_put(own, at):
    at = at or time.time() + 200
    own.backfill(at, table={"brand": ["x"]}, topic=["a"])
    own.change()
    for _ in range(2):
        own.backfill(at, table={"brand": ["x"]}, topic=["a"])
        assert own.entry() == {}
        own.lose_the_store()
    own.change(id="7", topic="b")
    own.backfill(at, table={"brand": ["x"]}, topic=["a"])
    assert own.entry() == {"id": "7", "topic": "b"}


def test_a_corrected_side_table_takes_effect_but_the_log_wins_over_it(own):
    for brand in ("z", "a", "z"):
        assert own.backfill(THEN, table={"brand": [brand], "topic": ["listed"]}, topic=["logged"]).synced.ads == 1
        assert own.entry() == {"id": "7", "brand": brand, "topic": "logged"}


def test_a_column_that_changes_from_row_to_row_is_not_stored(own, caplog):
    own.backfill(THEN, bid=[row % 7 for row in range(100)], price=[row // 30 for row in range(100)])
    assert own.entry() == {"id": "7", "price": 3}
    assert "[ad] bid changes from row to row" in caplog.text and "price" not in caplog.text


def test_users_are_stored_and_rebuilt_as_ads_are(own):
    user = {"user": {"id": "u", "categories": ["age"]}, "ad": {"id": "ad"}}
    assert own.backfill(THEN, more=user, age=["2"]).synced.users == 1
    own.change(USERS, id="v", age="3")
    own.lose_the_store()
    own.backfill(THEN, more=user, age=["2"])
    assert [own.entry(USERS, name) for name in "uv"] == [{"id": "u", "age": "2"}, {"id": "v", "age": "3"}]


def test_the_table_alone_restores_what_was_put_and_what_was_imported(own):
    own.backfill(THEN, topic=["a"])
    own.change(USERS, id="v", age="3")
    backfill(None, own.settings)
    assert EventLog(own.settings.event_log_url, "users").waiting_bytes() == 0
    (own.folder / "log.parquet").unlink()
    own.lose_the_store()
    assert own.restore() == (1, 1)
    assert [own.entry(), own.entry(USERS, "v")] == [{"id": "7", "topic": "a"}, {"id": "v", "age": "3"}]


def test_a_store_is_given_only_what_is_new_unless_all_is_asked_for(own):
    own.add(ADS, "7", "8")
    assert own.restore() == (2, 0)
    with_store(own.settings, lambda store: store.commit([CompareAndSet(ADS.name("7"), ANYTHING, b"")]))
    own.add(ADS, "9")
    assert [own.restore(), own.restore(), own.entry()] == [(1, 0), (0, 0), {}]
    assert [own.restore(whole=True), own.entry()] == [(1, 0), {"id": "7"}]


def test_a_store_that_is_emptied_meanwhile_is_given_everything_the_next_time(own, any_store, monkeypatch):
    own.settings, add = any_store, catalogue.add
    own.add(ADS, "7")

    async def add_and_lose(store, *arguments):
        changed = await add(store, *arguments)
        await store.commit([CompareAndSet(name, ANYTHING, b"") for name in (ADS.name("7"), catalogue_table.POSITION)])
        return changed

    with monkeypatch.context() as patch:
        patch.setattr(catalogue, "add", add_and_lose)
        own.restore()
    assert [own.restore(), own.entry()] == [(1, 0), {"id": "7"}]


def test_the_table_stays_small_however_often_an_entry_changes(own, monkeypatch):
    monkeypatch.setattr(catalogue_table, "MAX_FILES", 3)
    own.add(ADS, "8")
    for price in range(10):
        own.add(ADS, "7", price=price)
        assert len(own.table_files("*.zstd.parquet")) <= 3
    assert [own.restore(), own.entry()] == [(2, 0), {"id": "7", "price": 9}]


@pytest.mark.parametrize("first", [True, False], ids=["no table yet", "a table"])
def test_a_writer_that_is_overtaken_changes_nothing(own, first):
    if not first:
        own.add(ADS, "8")
    slow = CatalogueTable(own.settings.history_url)
    own.add(ADS, "7", price=2)
    with pytest.raises(Overtaken):
        slow.add(ADS, {"7": Entry.put({"id": "7", "price": 1}, 1.0)})
    own.restore()
    assert own.entry() == {"id": "7", "price": 2}


def test_an_erased_user_is_in_no_file_and_not_in_the_store(own):
    own.add(USERS, "leaving", "staying", age="1")
    (written,) = own.table_files("*.parquet")
    shutil.copy(written, written.with_name("of-a-killed-writer.parquet"))
    own.change(USERS, id="leaving", age="2")
    erase_users(own.settings, ["leaving", *map(str, range(5000))])
    own.restore(whole=True)
    assert [own.entry(USERS, name) for name in ("leaving", "staying")] == [{}, {"id": "staying", "age": "1"}]
    assert pl.read_parquet(own.table_files("*.parquet"))["id"].to_list() == ["staying"]
    assert not any(b"leaving" in path.read_bytes() for path in own.settings.data_dir.rglob("*.json*"))


def test_an_ad_lives_while_it_is_shown_and_a_rebuild_brings_back_no_other(own, monkeypatch):
    start = time.time() - 10 * MONTH
    for month in (0, 5, 10):
        monkeypatch.setattr(time, "time", lambda now=start + month * MONTH: now)
        if not month:
            own.add(ADS, "7", "8", price=1)
            own.restore()
        own.send(impression(month, ad="7"))
    for _ in range(2):
        assert [own.entry(ADS, name) for name in "78"] == [{"id": "7", "price": 1}, {}]
        own.lose_the_store()
        backfill(None, own.settings)
