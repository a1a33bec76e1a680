"""No change of the pointer is lost, and a rollback holds."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clickprior.errors import ModelError
from clickprior.models import promotion
from clickprior.models.model_store import ModelStore
from clickprior.models.pointer import Pointer
from tests.conftest import settings_in


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Any name passes for a version."""
    monkeypatch.setattr(promotion, "check", lambda settings, version: None)
    return settings_in(tmp_path)


@pytest.fixture
def models(settings):
    store = ModelStore(settings.model_store)
    store.point(Pointer(live="c", earlier=["a", "b"], canary="d", canary_share=0.004))
    return store


def assert_no_change_is_lost(url):
    """Of writers that race, starting from no pointer at all."""
    names = [f"v{number}" for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: ModelStore(url).change(lambda pointer: pointer.promoted(name)), names))
    pointer = ModelStore(url).pointer()
    assert sorted([*pointer.earlier, pointer.live]) == sorted(names)


def test_racing_writers_on_a_disk(settings):
    assert_no_change_is_lost(settings.model_store)


def test_a_rollback_keeps_a_change_made_while_it_checks(settings, models, monkeypatch):
    monkeypatch.setattr(promotion, "check", lambda *_: promotion.try_out(settings, "canary", None, 0))
    assert promotion.rollback(settings) == "b"
    assert (models.pointer().live, models.pointer().canary) == ("b", None)


def test_a_rollback_gives_way_to_a_promotion_made_while_it_checks(settings, models, monkeypatch):
    monkeypatch.setattr(promotion, "check", lambda *_: models.change(lambda pointer: pointer.promoted("e")))
    with pytest.raises(ModelError, match="made e live meanwhile"):
        promotion.rollback(settings)
    assert (models.pointer().live, models.pointer().hold) == ("e", None)


def test_a_writer_that_is_killed_leaves_no_lock(settings, models):
    dying = (
        "import os, pathlib, sys; from clickprior.models.swapping import swap_on_disk; "
        "swap_on_disk(pathlib.Path(sys.argv[1], 'pointer.json'), lambda _: os.kill(os.getpid(), 9))"
    )
    assert subprocess.run([sys.executable, "-c", dying, settings.model_store]).returncode == -9
    assert promotion.rollback(settings) == "b"


def test_only_a_damaged_pointer_is_replaced(settings, models, monkeypatch):
    def fail(path):
        raise OSError("Input/output error")

    with monkeypatch.context() as patch, pytest.raises(ModelError, match="Input/output error"):
        patch.setattr(Path, "read_bytes", fail)
        promotion.promote(settings, "e")
    assert (models.pointer().live, models.pointer().earlier) == ("c", ["a", "b"])

    path = Path(settings.model_store, "pointer.json")
    path.write_text('{"format_version": 2}')
    with pytest.raises(ModelError, match="another release"):
        promotion.promote(settings, "e")
    path.write_text("{")
    with pytest.raises(ModelError, match="is damaged"):
        promotion.release(settings, "e", "live", None)
    promotion.promote(settings, "e")
    assert models.pointer() == Pointer(live="e")


@pytest.mark.parametrize("end", [promotion.resume, lambda settings: promotion.promote(settings, "b")])
def test_a_rollback_holds_releases_until_someone_ends_it(settings, models, end):
    promotion.rollback(settings)
    held = models.pointer()
    for to in ("live", "canary", "shadow"):
        assert "on hold: c was rolled back" in promotion.release(settings, "e", to, "b")
    assert models.pointer() == held
    end(settings)
    assert "changed from c to b" in promotion.release(settings, "e", "live", "c")
    assert promotion.release(settings, "e", "live", "b") is None
    assert (models.pointer().live, models.pointer().rollback_target) == ("e", "b")


def test_a_release_keeps_the_share_of_a_trial_that_runs(settings, models):
    for to in ("canary", "shadow"):
        promotion.release(settings, "e", to, "c")
    assert models.pointer().roles("e") == ["canary 0.4%", "shadow 10%"]


def test_a_comparison_starts_again_only_if_what_it_compares_changes(settings, models):
    before = models.pointer().trials()[0]
    promotion.try_out(settings, "shadow", "e", 0.1)
    canary, shadow = models.pointer().trials()
    assert canary == before
    promotion.try_out(settings, "canary", "d", 0.5)
    promotion.try_out(settings, "shadow", "e", 0.5)
    assert models.pointer().canary_since > canary.since and models.pointer().shadow_since == shadow.since
    promotion.rollback(settings)
    assert models.pointer().shadow_since > shadow.since
