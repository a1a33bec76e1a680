"""A virtual environment for each peer, since their dependencies conflict with ours and each other's."""

import subprocess
from pathlib import Path

ENVIRONMENTS = Path(__file__).resolve().parents[1] / ".benchmarks" / "envs"
PEERS_PYTHON = "python3.11"
"""The peers' requirements are pinned for it."""


def python_for(name: str, requirements: Path) -> Path:
    """Return the interpreter of environment `name`, installing `requirements` if they are new to it."""
    home = ENVIRONMENTS / name
    python = home / "bin" / "python"
    installed = home / "installed.txt"
    wanted = requirements.read_text()
    if installed.exists() and installed.read_text() == wanted:
        return python

    if not python.exists():
        subprocess.run([PEERS_PYTHON, "-m", "venv", home], check=True)
    install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    # pip prefers a CPU build of the pinned torch wherever one of its sources offers it (see
    # PIP_FIND_LINKS and PIP_EXTRA_INDEX_URL). It goes in first, so that no library picks another.
    for line in wanted.splitlines():
        if line.startswith("torch=="):
            subprocess.run([*install, line.split()[0]], check=True)
    subprocess.run([*install, "--requirement", requirements], check=True)
    installed.write_text(wanted)
    return python
