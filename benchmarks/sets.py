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
    "simulator-tastes": World(
        rows=150_000,
        users=400,
        ads=400,
        ad_life_days=365,
        base_logit=-3.4,
        hidden_tastes=1.5,
        attribute_pairs=0.8,
        seed=1,
    ),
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


def parser(description: str) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=description)
    found.add_argument("sets", nargs="+", help=f"NAME=CONFIG, or one of {', '.join(WORLDS)}")
    return found


def configs(sets: list[str]) -> dict[str, Path]:
    pairs = (text.partition("=") for text in sets)
    return {name: Path(path) if path else simulated(name) for name, _, path in pairs}


def chosen(description: str) -> dict[str, Path]:
    """Configs by name, from the command line."""
    return configs(parser(description).parse_args().sets)
