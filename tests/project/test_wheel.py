"""The built wheel, installed outside the checkout without the `train` extra."""

import subprocess
import sys
import zipfile

from tests.support import processes
from tests.support.processes import ROOT, Server, run


def test_the_wheel_serves_without_torch(home, monkeypatch):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", home, ROOT], check=True)
    (wheel,) = home.glob("*.whl")
    packages = [ROOT / "service" / "clickprior", ROOT / "training" / "clickprior_training"]
    sources = {str(f.relative_to(p.parent)) for p in packages for f in p.rglob("*.*") if "__pycache__" not in f.parts}
    assert sources <= set(zipfile.ZipFile(wheel).namelist())

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "venv"], check=True)
    python = home / "venv" / "bin" / "python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile", wheel], check=True
    )
    assert subprocess.run([python, "-c", "import torch"], capture_output=True).returncode == 1
    monkeypatch.setattr(processes, "CLICKPRIOR", [home / "venv" / "bin" / "clickprior"])
    config = run("simulate", "log", "--rows", 2000, cwd=home).stdout.strip()
    assert '".[train]"' in run("train", config, cwd=home, expect=1).stderr
    run("backfill", config, cwd=home)
    with Server(home) as server:
        assert len(server.score({"id": "u1"}, ["a1"])["scores"]) == 1
        assert server.http.get("/assets/status.js").is_success
