import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from clickprior.errors import ModelError
from clickprior.models import promotion
from clickprior.models.manifest import Manifest
from clickprior.models.model_store import ModelStore, Pointer
from clickprior_training.backfill import backfill
from tests.conftest import serving, settings_in
from tests.support.logs import click, impression
from tests.support.processes import run, wait_until

REQUEST = {"user": {"id": "u1"}, "ads": ["a1", {"id": "a2", "topic": 3}], "timestamp": 1_767_225_600}


@pytest.fixture
def models(home, rival):
    """A store whose versions are `first`, which is live, and `second`."""
    store = ModelStore(str(home / "model_store"))
    (home / "model_store" / store.pointer().live).rename(home / "model_store" / "first")
    shutil.copytree(rival, home / "model_store" / "second")
    store.point(Pointer(live="first"))
    return store


def follows(server, version):
    return wait_until(
        lambda: (answer := server.post("/score", REQUEST))["model_version"] == version and answer["scores"]
    )


def test_swaps_under_load_fail_no_request_and_mix_no_versions(home, models):
    with serving(home, None, "--workers", "2") as server, ThreadPoolExecutor(4) as pool:
        stop = threading.Event()

        def load():
            seen = set()
            with httpx.Client(base_url=server.url, trust_env=False, timeout=30) as http:
                while not stop.wait(0.002):
                    answer = http.post("/score", json=REQUEST).raise_for_status().json()
                    seen.add((answer["model_version"], *answer["scores"]))
            return seen

        loads, expected = [pool.submit(load) for _ in range(4)], {("first", *follows(server, "first"))}
        try:
            for _ in range(4):
                promotion.promote(settings_in(home), "second")
                expected.add(("second", *follows(server, "second")))
                assert promotion.rollback(settings_in(home)) == "first"
                follows(server, "first")
        finally:
            stop.set()
        assert set().union(*(future.result() for future in loads)) == expected and len(expected) == 2


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def resealed(folder):
    (folder / "model.onnx").write_bytes(b"not a graph")
    Manifest.parse((folder / "manifest.json").read_bytes()).write(folder)


def linked(folder):
    (folder / "ad.onnx").rename(folder.parent / "outside")
    (folder / "ad.onnx").symlink_to(folder.parent / "outside")


DAMAGE = {
    "vocabulary.npy is missing": lambda folder: (folder / "vocabulary.npy").unlink(),
    "model.onnx does not match": lambda folder: (folder / "model.onnx").write_bytes(
        (folder / "model.onnx").read_bytes()[:-9]
    ),
    "manifest.json does not match": lambda folder: edit_manifest(
        folder, lambda m: m["features"]["priors"][0].update(alpha=9)
    ),
    "format 3": lambda folder: edit_manifest(folder, lambda m: m.update(format_version=3)),
    "not a valid manifest": lambda folder: edit_manifest(
        folder, lambda m: m["checksums"].update({"../first/ad.onnx": ""})
    ),
    "is a link": linked,
    "cannot be run": resealed,
    "no such version": shutil.rmtree,
}


def test_a_damaged_version_is_refused_and_the_old_one_goes_on(home, models):
    with serving(home) as server:
        scores = follows(server, "first")
        for number, (reason, damage) in enumerate(DAMAGE.items()):
            version = f"bad{number}"
            damage(shutil.copytree(home / "model_store" / "second", home / "model_store" / version))
            with pytest.raises(ModelError, match=reason):
                promotion.promote(settings_in(home), version)
            models.point(Pointer(live=version))
            assert reason in wait_until(lambda: server.http.get("/model").json()["refused"].get(version))  # noqa: B023
            assert follows(server, "first") == scores
        for path in (home / "model_store" / "first").iterdir():
            path.write_bytes(b"")
        assert server.post("/score", REQUEST | {"ads": [*REQUEST["ads"], "a9"]})["scores"][:2] == pytest.approx(scores)
        (home / "model_store" / "pointer.json").write_text("{")
        server.kill()
        assert follows(server.start(), "first") == scores
        promotion.promote(settings_in(home), "second")
        assert follows(server, "second") != scores


@pytest.mark.parametrize("call", ["files.sync", "os.replace"])
def test_a_kill_while_the_pointer_is_written_leaves_the_old_one(home, models, call):
    dying = f"import os; from clickprior import cli, files; {call} = lambda *_: os.kill(os.getpid(), 9); cli.main()"
    assert subprocess.run([sys.executable, "-c", dying, "models", "promote", "second"], cwd=home).returncode == -9
    assert models.pointer().live == "first"
    run("models", "promote", "second", cwd=home)
    assert (models.pointer().live, models.pointer().earlier, models.versions()) == (
        "second",
        ["first"],
        ["first", "second"],
    )


def test_a_service_without_a_model_waits_for_one(home, models):
    models.point(Pointer())
    with serving(home, probe="/healthz") as server:
        assert server.http.get("/readyz").status_code == server.http.post("/score", json=REQUEST).status_code == 503
        run("models", "promote", "first", cwd=home)
        wait_until(lambda: server.http.get("/readyz").is_success)


def test_canary_shadow_and_live_outcomes(home, models):
    with serving(home) as server:

        def canary_users(share):
            run("models", "canary", "second", "--share", share, cwd=home)
            wait_until(lambda: (server.http.get("/model").json()["canary"] or {}).get("share") == share)
            return {user for user in range(400) if server.score({"id": user}, ["a1"])["model_version"] == "second"}

        few, more = canary_users(0.1), canary_users(0.3)
        assert few < more and 20 < len(few) < 60 and 90 < len(more) < 150
        promotion.try_out(settings_in(home), "canary", None, 0)
        run("models", "shadow", "second", "--share", 1, cwd=home)
        wait_until(lambda: server.http.get("/model").json()["shadow"])
        served = follows(server, "first")
        shadowing = wait_until(lambda: server.http.get("/model").json()["shadow"]["shadowing"])
        assert shadowing["mean_served_score"] == pytest.approx(sum(served) / 2) and shadowing["mean_difference"] > 0

        server.send([click(0), *(impression(n, score=0.2, model_version="first") for n in range(10)), impression(10)])
        outcomes = server.http.get("/model").json()["live"]["outcomes"]
        assert (outcomes["impressions"], outcomes["calibration"], outcomes["log_loss"]) == pytest.approx(
            (10, 2, 0.36177), abs=1e-4
        )
        listed = run("models", "list", cwd=home)
        assert "0.3618" in listed.stdout and "shadow 100%" in listed.stdout and "the shadow scored" in listed.stderr


def test_trials_are_compared_through_a_rebuild_and_a_hold_shows(home, models):
    settings = settings_in(home)
    shutil.copytree(home / "model_store" / "first", home / "model_store" / "twin")
    models.point(Pointer(live="twin", earlier=["first"], canary="second", canary_share=0.5))
    promotion.rollback(settings)
    promotion.try_out(settings, "shadow", "twin", 1)
    with serving(home) as server:
        answers = {user: server.score({"id": f"t{user}"}, ["a1"]) for user in range(100)}
        shown = [
            impression(user, f"t{user}", score=answer["scores"][0], model_version=answer["model_version"])
            for user, answer in answers.items()
        ]
        server.send([click(0), *shown])
        backfill(None, settings, rebuild=True)
        server.send([*shown, *map(click, range(25))])
        described = server.http.get("/model").json()
        assert "clickprior_promotion_held 1.0" in server.http.get("/metrics").text
    assert (described["hold"]["version"], described["rollback_target"]) == ("twin", None)

    canary, shadow = described["comparisons"]
    for arm in (canary["live"], canary["tried"]):
        users = [user for user, answer in answers.items() if answer["model_version"] == arm["version"]]
        assert (arm["impressions"], arm["clicks"]) == (len(users), sum(user < 25 for user in users))
    assert canary["verdict"].startswith("Too few to tell")
    # The twin's scores are those of the live version before any of these events was counted.
    served = {answer["scores"][0] for answer in answers.values() if answer["model_version"] == "first"}
    assert (shadow["tried"]["impressions"], shadow["tried"]["clicks"]) == (100, 25)
    assert shadow["tried"]["calibration"] == pytest.approx(4 * served.pop(), rel=0.01) and "alike" in shadow["verdict"]

    listed = run("models", "list", cwd=home).stdout
    assert all(text in listed for text in (canary["verdict"], shadow["verdict"], "25.000%", "twin was rolled back"))
    assert "is resumed" in run("models", "resume", cwd=home).stdout and models.pointer().hold is None


def test_prune_keeps_what_is_in_use(home, models):
    for name in ("a", "b", "c"):
        shutil.copytree(home / "model_store" / "second", home / "model_store" / name)
    models.point(Pointer(live="first", earlier=["a", "b"], canary="c"))
    assert promotion.prune(settings_in(home), keep=0) == ["a", "second"]
    assert models.versions() == ["b", "c", "first"] and promotion.rollback(settings_in(home)) == "b"
    assert "nothing to roll back" in run("models", "rollback", cwd=home, expect=1).stderr
