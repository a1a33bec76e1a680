"""Options, variables and defaults."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from clickprior import scorer
from clickprior.errors import InputError
from clickprior.settings import COMMON, Settings
from tests.support.processes import run


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    own = {name: value for name, value in os.environ.items() if not name.startswith("CLICKPRIOR_")}
    monkeypatch.setattr(os, "environ", own)
    return own


class Started(Exception):
    """Carries the settings that a program would have run with."""


def stop(settings):
    raise Started(settings)


def test_what_is_given_wins_over_variables_and_an_empty_variable_is_unset(environment):
    environment.update(CLICKPRIOR_MODEL_STORE="variable", CLICKPRIOR_DATA_DIR="variable", CLICKPRIOR_REDIS_URL="")
    settings = Settings.read(COMMON, {"model_store": "given"}, defaults={"data_dir": "default"})
    assert (settings.model_store, settings.data_dir, settings.redis_url) == ("given", Path("variable"), None)


def test_workers_get_the_same_settings_and_no_secret_is_shown(environment):
    environment["CLICKPRIOR_SCORING_KEY"] = "stale"
    settings = Settings.read([], {"api_key": "private", "redis_url": "redis://:private@127.0.0.1", "deadline_ms": 2.5})
    settings.export()
    assert Settings().model_dump() == settings.model_dump()
    assert "private" not in repr(settings)


def test_the_scorer_is_patient_unless_a_variable_says_otherwise(environment, monkeypatch):
    def settings():
        with pytest.raises(Started) as started:
            scorer.Scorer()
        return started.value.args[0]

    monkeypatch.setattr(scorer, "Service", stop)
    environment.update(CLICKPRIOR_PORT="tcp://127.0.0.1:8000", CLICKPRIOR_DEADLINE_MS="")
    assert settings().deadline_ms == 5000
    environment.update(CLICKPRIOR_DEADLINE_MS="30", CLICKPRIOR_DEDUPE_HOURS="1")
    assert (settings().deadline_ms, settings().dedupe_hours) == (30, 1)
    environment["CLICKPRIOR_DEADLINE_MS"] = "soon"
    with pytest.raises(InputError, match="CLICKPRIOR_DEADLINE_MS"):
        scorer.Scorer()


def test_the_demo_has_its_own_folders_unless_a_variable_says_otherwise(environment, monkeypatch):
    from clickprior.cli import app

    monkeypatch.setattr("clickprior.http.server.check", stop)
    environment.update(CLICKPRIOR_MODEL_STORE="", CLICKPRIOR_DATA_DIR="mine", CLICKPRIOR_SCORING_KEY="key")
    with pytest.raises(Started) as started:
        app(["demo"], standalone_mode=False)
    settings = started.value.args[0]
    assert (settings.model_store, settings.data_dir, settings.scoring_key) == ("demo/model_store", Path("mine"), "key")


@pytest.mark.parametrize(("name", "value"), [("PORT", "70000"), ("WORKERS", "many"), ("DEADLINE_MS", "nan")])
def test_a_bad_value_is_wrong_usage_and_is_named(tmp_path, name, value):
    variables = {f"CLICKPRIOR_{name}": value, "CLICKPRIOR_API_KEY": "private"}
    message = run("serve", cwd=tmp_path, expect=2, **variables).stderr
    assert f"CLICKPRIOR_{name}" in message
    assert "private" not in message


def test_the_commands_load_without_the_slow_libraries():
    check = "import sys, clickprior.cli; assert not {'numba', 'numpy', 'fastapi'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_an_option_that_a_command_has_no_use_for_is_not_offered_and_not_passed_over_in_silence(tmp_path):
    assert "--redis-url" not in run("models", "prune", "--help").stdout
    done = run("models", "resume", "--redis-url", "redis://127.0.0.1:1", cwd=tmp_path)
    assert "no use for --redis-url" in done.stderr
    assert "No such option" in run("retrain", "--dedupe-hours", 1, cwd=tmp_path, expect=2).stderr


def test_a_librarys_logged_exception_keeps_its_traceback():
    check = "import logging, clickprior.cli.console\ntry: 1 / 0\nexcept Exception: logging.getLogger('x').exception('')"
    assert "ZeroDivisionError" in subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stderr
