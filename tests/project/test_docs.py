"""The README's and the docs' examples, run as they are written."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import get_args

import httpx
import pytest

from clickprior.settings import Settings
from clickprior_training.config import Config, parse_config
from tests.support.processes import ROOT, Process, free_port, run, wait_until

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BIN = Path(sys.executable).parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


class Terminal:
    """A shell in a folder, in which port 8000 stands for a free one."""

    def __init__(self, folder):
        self.folder, port = folder, free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.environment = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "CLICKPRIOR_PORT": str(port)}

    def run(self, text, program=("bash", "-ec")):
        command = [*program, text.replace("http://127.0.0.1:8000", self.url)]
        done = subprocess.run(
            command, cwd=self.folder, env=os.environ | self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def serve(self, text):
        server = Process(["bash", "-ec", text], self.folder / "output", self.folder, environment=self.environment)
        server.ready = lambda: httpx.get(f"{self.url}/readyz", trust_env=False).is_success
        return server


def test_the_readmes_first_screen_and_the_example_ad_server(tmp_path):
    """`make demo` runs in a folder that shares this environment, so it has nothing left to install."""
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv" / "bin").symlink_to(BIN)
    for name in ("Makefile", "pyproject.toml", "scripts", ".python-version"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / ".venv" / "installed").touch()
    terminal, (start, ask) = Terminal(tmp_path), blocks("README.md", "sh")
    with terminal.serve(start) as demo:
        answer = json.loads(terminal.run(ask))
        assert answer.keys() == json.loads(blocks("README.md", "json")[0]).keys() and len(answer["scores"]) == 2
        printed = wait_until(lambda: re.search(r"^  (curl .*)", demo.log.read_text(), re.MULTILINE))[1]
        assert len(json.loads(terminal.run(printed))["scores"]) == 3
        wait_until(lambda: httpx.get(f"{terminal.url}/model", trust_env=False).json()["live"]["outcomes"])
        assert terminal.run(f"python {ROOT}/examples/ad_server.py {terminal.url}").startswith("boots")
    assert not (tmp_path / "model_store").exists()


def test_make_replaces_a_broken_environment_and_names_the_python_that_it_needs(tmp_path):
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv" / "installed").touch()

    def make_venv(version):
        (tmp_path / ".python-version").write_text(version)
        environment = os.environ | {"PYTHON": sys.executable}
        return subprocess.run([ROOT / "scripts/make-venv.sh"], cwd=tmp_path, env=environment, capture_output=True)

    assert b"needs Python 3.99" in make_venv("3.99").stderr
    assert make_venv("{}.{}".format(*sys.version_info)).returncode == 0
    assert (tmp_path / ".venv/bin/pip").exists() and not (tmp_path / ".venv/installed").exists()


def test_your_own_log_and_the_http_page(tmp_path):
    terminal = Terminal(tmp_path)
    prepare, start, score, events, predict = blocks("docs/your-own-log.md", "sh")
    terminal.run(prepare)
    with terminal.serve(start):
        assert json.loads(terminal.run(score)).keys() - {"missing"} == {
            "request_id",
            "model_version",
            "scores",
            "degraded",
        }
        assert json.loads(terminal.run(events)).items() >= {"accepted": 2, "duplicates": 0}.items()
        examples = re.findall(r"## `(\w+) (/\w+)`\s+```json\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.DOTALL)
        assert [
            httpx.request(m, terminal.url + path, content=body, trust_env=False).status_code
            for m, path, body in examples
        ] == [200] * 5
        assert all(
            terminal.run(code, [sys.executable, "-c"]).startswith("[") for code in blocks("docs/http.md", "python")
        )
    terminal.run(predict)
    assert (tmp_path / "scores.parquet").exists()


def test_the_config_page_has_a_valid_example_and_every_key():
    parse_config(tomllib.loads(blocks("docs/config.md", "toml")[0]))
    tables = [(*get_args(field.annotation), field.annotation)[0] for field in Config.model_fields.values()]
    keys = {key for table in tables for key in table.model_fields}
    assert keys == set(re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/config.md").read_text(), re.MULTILINE))


def test_every_setting_is_documented_and_in_the_help():
    text = (ROOT / "docs/operating.md").read_text()
    usage = run("serve", "--help").stdout + run("train", "--help").stdout
    for name in Settings.model_fields:
        option = f"--{name.replace('_', '-')}"
        assert option in usage
        assert option in text or f"CLICKPRIOR_{name.upper()}" in text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
