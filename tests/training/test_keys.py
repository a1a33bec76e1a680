"""Count keys that training chooses."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from clickprior.counts.keys import ALWAYS
from clickprior.models import promotion
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior.store import with_store
from clickprior.store.metadata import read_metadata
from clickprior_training import planning
from clickprior_training.backfill import backfill
from clickprior_training.config import parse_config
from clickprior_training.keys import choosing
from clickprior_training.keys.candidates import Cost, candidates
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.retrain import Options, retrain
from clickprior_training.train import train
from tests.conftest import settings_in

PLANTED = ("ad.id", "context.device")


def news(size, spread=1.2):
    """Each ad lives for about 400 rows, and does well on some devices. A slot × site effect never changes."""
    random, number = np.random.default_rng(0), np.arange(size)
    ad = number // 100 + random.integers(4, size=size)
    device, slot, site = random.integers(3, size=(3, size))
    on_device = random.normal(0, spread, (ad.max() + 1, 3))
    on_device -= on_device.mean(axis=1, keepdims=True)
    logits = -1 + on_device[ad, device] + 0.6 * (slot == site)
    columns = {"user": random.integers(size // 10, size=size), "ad": ad, "topic": ad % 7}
    columns |= {"device": device, "slot": slot, "site": site, "clicked": random.random(size) < expit(logits)}
    return pl.DataFrame({"time": 1_700_000_000 + 20 * number, **columns})


def config_of(rows, path):
    rows.write_parquet(path)
    return parse_config(
        {
            "log": {"path": str(path), "label": "clicked", "time": "time"},
            "user": {"id": "user"},
            "ad": {"id": "ad", "categories": ["topic"]},
            "context": {"categories": ["device", "slot", "site"]},
            "model": {"name": "lr"},
            "training": {"max_epochs": 1},
        }
    )


def chosen(rows, folder):
    config = config_of(rows, folder / "log.parquet")
    return choosing.choose_keys(config, SortedLog(LogReader(config)))


def test_a_cross_of_short_lived_ads_is_chosen_and_a_steady_one_is_left_to_the_network(tmp_path):
    choice = chosen(news(20_000), tmp_path)
    assert choice.keys == [PLANTED]
    assert "ad.id × context.device" in str(choice)
    assert "Cost 4 of 12" in str(choice)


def test_held_out_rows_are_no_evidence(tmp_path):
    rows = pl.concat([news(20_000, spread=0).head(16_000), news(20_000, spread=3).tail(4000)])
    assert chosen(rows, tmp_path).keys == []


def test_the_budget_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(choosing, "BUDGET", Cost(3, 0))
    assert chosen(news(20_000), tmp_path).keys == [("context.device",)]


def test_what_keys_cost():
    assert candidates(["user.id", "ad.id"], ["ad.topic", "user.city"], {"ad.topic": 10, "user.city": 5000}) == {
        ("ad.topic",): Cost(2, 0),
        ("ad.topic", "user.id"): Cost(2, 1600),
        ("user.city",): Cost(1, 0),
    }


@pytest.mark.parametrize("backfills_first", [True, False])
def test_the_store_counts_the_chosen_keys_in_either_order(tmp_path, backfills_first):
    settings, config = settings_in(tmp_path), config_of(news(3000), tmp_path / "log.parquet")
    models = ModelStore(settings.model_store)
    if backfills_first:
        backfill(config, settings)
    version = train(config, models).version
    if not backfills_first:
        backfill(config, settings)
    assert parse_config(models.manifest(version).config).keys == [*ALWAYS, PLANTED]
    assert with_store(settings, read_metadata).keys == [*ALWAYS, PLANTED]
    promotion.check(settings, version)


def test_a_retraining_keeps_its_parents_keys_and_a_fresh_one_chooses(tmp_path):
    settings, rows = settings_in(tmp_path), pl.concat([news(1500, spread=0), news(6000).slice(1500)])
    models = ModelStore(settings.model_store)
    first = retrain(settings, config_of(rows.head(1500), tmp_path / "first.parquet")).version
    second = retrain(settings, config_of(rows.head(5000), tmp_path / "second.parquet"), Options(force=True)).version
    assert (models.manifest(second).parent, models.manifest(second).features.keys) == (first, list(ALWAYS))
    backfill(config_of(rows, tmp_path / "third.parquet"), settings)
    third = retrain(settings, options=Options(fresh=True, force=True)).version
    assert models.pointer().live == third
    assert models.manifest(third).features.keys == with_store(settings, read_metadata).keys == [*ALWAYS, PLANTED]


def test_a_version_whose_stored_config_has_no_keys_hands_on_those_that_it_reads(trained):
    with borrowed(ModelStore(str(trained[0] / "model_store"))) as live:
        live.manifest.config["counts"]["keys"] = None
        assert planning._keys_to_keep(live, planning.given_config(live)) == trained[1].keys
