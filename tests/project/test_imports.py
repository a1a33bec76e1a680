"""Data crosses the tree in one direction."""

import ast
import subprocess
import sys

import pytest

from tests.support.processes import ROOT

TRAINING = ["clickprior_training", "torch", "polars", "sklearn", "clickprior.cli"]
FORBIDDEN = {
    "service/clickprior/core": [
        *TRAINING,
        "fastapi",
        "redis",
        "onnxruntime",
        *(f"clickprior.{p}" for p in ("live", "models", "stores", "http")),
    ],
    "service/clickprior/stores": [
        *TRAINING,
        "fastapi",
        *(f"clickprior.{p}" for p in ("core", "live", "models", "http")),
    ],
    "service/clickprior/models": [*TRAINING, "fastapi", "redis", "clickprior.live", "clickprior.http"],
    "service/clickprior/live": [*TRAINING, "fastapi", "starlette", "redis", "clickprior.http"],
    "service/clickprior/http": [*TRAINING, "redis", "onnxruntime"],
    "training/clickprior_training": [
        "fastapi",
        "redis",
        "typer",
        "rich",
        "clickprior.cli",
        "clickprior.http",
        "pickle",
    ],
    "training/clickprior_training/logs": ["torch"],
}


def nodes(folder):
    return [(path, node) for path in (ROOT / folder).rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_imports(folder):
    imported = [
        (path.name, f"{node.module}.{alias.name}." if isinstance(node, ast.ImportFrom) else f"{alias.name}.")
        for path, node in nodes(folder)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    assert imported
    assert [
        (file, name) for file, name in imported if name.startswith(tuple(f"{no}." for no in FORBIDDEN[folder]))
    ] == []


def test_only_the_command_layer_prints():
    printing = {
        path.parent.name for path, node in nodes("service") + nodes("training") if getattr(node, "id", "") == "print"
    }
    assert printing == {"cli"}


@pytest.mark.parametrize("module", ["clickprior.scorer", "clickprior.http.app", "clickprior_training.prediction"])
def test_telemetry_is_off_before_onnxruntime_loads_and_torch_stays_out(module):
    check = f"""
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY")
seen, wanted = [], ("import", "onnxruntime")
sys.addaudithook(lambda e, a: (e, *a[:1]) == wanted and seen.append(os.getenv("ORT_DISABLE_TELEMETRY")))
import {module}
assert set(seen) == {{"1"}} and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", check], check=True)
