"""What backfills, PUTs and DELETEs leave in the catalogue, in any order."""

import time

import polars as pl
import pytest

from clickprior.attributes.fields import Fields
from clickprior.events.cataloguing import Cataloguer
from clickprior.store import catalogue, with_store
from clickprior.store.catalogue import ADS, USERS
from clickprior_training.backfill import backfill
from clickprior_training.config import parse_config
from tests.conftest import settings_in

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
            await (cataloguer.put(kind, [put], Fields()) if put else cataloguer.delete(kind, "7"))
            cataloguer.close()

        with_store(self.settings, run)

    def entry(self, kind=ADS, own_id="7"):
        return catalogue.attributes(with_store(self.settings, lambda store: store.read([kind.name(own_id)]))[0])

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


@pytest.mark.parametrize("at", [THEN, time.time() + 3600], ids=["a past log", "a log ahead of the clock"])
def test_a_deleted_ad_stays_deleted_until_it_is_put(own, at):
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
        assert own.backfill(THEN, table={"brand": [brand], "topic": ["listed"]}, topic=["logged"]).ads == 1
        assert own.entry() == {"id": "7", "brand": brand, "topic": "logged"}


def test_a_column_that_changes_from_row_to_row_is_not_stored(own, caplog):
    own.backfill(THEN, bid=[row % 7 for row in range(100)], price=[row // 30 for row in range(100)])
    assert own.entry() == {"id": "7", "price": 3}
    assert "[ad] bid changes from row to row" in caplog.text and "price" not in caplog.text


def test_users_are_stored_and_rebuilt_as_ads_are(own):
    user = {"user": {"id": "u", "categories": ["age"]}, "ad": {"id": "ad"}}
    assert own.backfill(THEN, more=user, age=["2"]).users == 1
    own.change(USERS, id="v", age="3")
    own.lose_the_store()
    own.backfill(THEN, more=user, age=["2"])
    assert [own.entry(USERS, name) for name in "uv"] == [{"id": "u", "age": "2"}, {"id": "v", "age": "3"}]
