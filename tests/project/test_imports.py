"""Data crosses the tree in one direction."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

from tests.support.processes import ROOT

ROOTS = [ROOT / "service" / "clickprior", ROOT / "training" / "clickprior_training"]
PACKAGES = {
    ".".join(path.parent.relative_to(root.parent).parts): path.parent
    for root in ROOTS
    for path in root.glob("*/__init__.py")
}
SERVING = [folder.name for name, folder in PACKAGES.items() if folder.parent == ROOTS[0] and name != "clickprior.cli"]
GUARDED = {"fastapi", "starlette", "redis", "onnxruntime", "torch", "polars", "sklearn", "typer", "rich", "pickle"}
"""Libraries that a package may import only if its docstring says so."""
PLUMBING = {"arrays", "bodies", "errors", "files", "jit", "memo", "meter", "schemas", "settings", "config", "progress"}
"""Modules beside the packages, which any of them may import."""


def nodes(folder, pattern="**/*.py"):
    return [(path, node) for path in (ROOT / folder).glob(pattern) for node in ast.walk(ast.parse(path.read_text()))]


def imports(folder, pattern="**/*.py"):
    """Our own packages and modules by their first two names, and the guarded libraries."""
    names = [
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for _, node in nodes(folder, pattern)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    paths = [name.split(".") for name in names]
    own = {".".join(path[:2]) for path in paths if path[0].startswith("clickprior") and path[1] not in PLUMBING}
    return own | (GUARDED & {path[0] for path in paths})


def declared(package):
    """What follows "May import:" in its docstring. A bare name is a library, or a neighbour."""
    docstring = ast.get_docstring(ast.parse((PACKAGES[package] / "__init__.py").read_text()))
    names = re.findall(r"`([\w.]+)`", docstring.split("May import:")[1])
    root = package.split(".")[0]
    return {name if name in GUARDED or name.startswith("clickprior") else f"{root}.{name}" for name in names}


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_imports_what_its_docstring_says(package):
    assert imports(PACKAGES[package]) - {package} == declared(package)


def test_no_packages_import_each_other():
    assert list(TopologicalSorter({package: declared(package) for package in PACKAGES}).static_order())


def test_only_the_commands_reach_training_and_training_knows_no_transport():
    serving = imports(ROOTS[0], "*.py").union(*(imports(ROOTS[0], f"{name}/*.py") for name in SERVING))
    assert not {name for name in serving if name.startswith(("clickprior_training", "torch", "polars", "sklearn"))}
    assert imports(ROOTS[1]).isdisjoint(
        {"fastapi", "redis", "typer", "rich", "pickle", "clickprior.cli", "clickprior.http"}
    )


def test_only_the_command_layer_prints():
    printing = {
        path.parent.name for path, node in nodes("service") + nodes("training") if getattr(node, "id", "") == "print"
    }
    assert printing == {"cli"}


@pytest.mark.parametrize("module", ["clickprior.scorer", "clickprior.http.app", "clickprior_training.predict"])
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
