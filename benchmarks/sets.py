"""The logs that accuracy is measured on."""

import argparse
from pathlib import Path

from clickprior_training.demo.simulator import Simulator, World

WORK = Path(".benchmarks")
# Defaults were chosen on worlds with seed 0. These have another.
WORLDS = {
    "simulator": World(rows=300_000, users=20_000, ads=1_500, seed=1),
    "simulator-small": World(rows=50_000, users=200_000, ads=500, session_rows=1.1, seed=1),
    "simulator-new-ads": World(rows=200_000, users=15_000, ads=2_000, ad_life_days=0.8, seed=1),
}


def simulated(name: str) -> Path:
    config = WORK / "logs" / name / "clickprior.toml"
    if not config.exists():
        text = Simulator(WORLDS[name]).write(config.parent).read_text()
        if name == "simulator-new-ads":  # ads have nothing but their ids
            before, after = text.split('table = "ads.parquet"')
            text = before + after[after.index("\n[context]") :]
            config.write_text(text.replace('["campaign"], ["user_id", "topic"], ', ""))
    return config


def chosen(description: str) -> dict[str, Path]:
    """Configs by name, from the command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sets", nargs="+", help=f"NAME=CONFIG, or one of {', '.join(WORLDS)}")
    pairs = (text.partition("=") for text in parser.parse_args().sets)
    return {name: Path(path) if path else simulated(name) for name, _, path in pairs}
