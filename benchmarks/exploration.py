"""What exploring earns when what is shown decides what is learnt: on Upworthy's tests, or in simulated worlds."""

import argparse
import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
from benchmarks.environments import python_for
from benchmarks.loops import campaigns, headlines

from clickprior.arrays import Array
from clickprior.cli import console
from clickprior_training.config import load_config
from clickprior_training.demo.simulator import World

HERE = Path(__file__).parent
MARKETS = [
    (World(rows=400_000, users=40_000, ads=250, seed=1), 6),
    (World(rows=400_000, users=40_000, ads=250, seed=2), 6),
    (World(rows=120_000, users=10_000, ads=250, seed=0), 1),
]
"""Each with how far its live visits are thinned. The last has a small log, and users who come back often."""
VOWPAL_MODES = [
    "--epsilon 0.1",
    "--epsilon 0.2 -l 0.02",
    "--bag 4 -l 0.02",
    "--cover 3 -l 0.02",
    "--softmax --lambda 1000 -l 0.02",
    "--regcbopt -l 0.02",
    "--squarecb --gamma_scale 1000",
    "--squarecb --gamma_scale 30 -l 0.02",
    "--squarecb --gamma_scale 300 -l 0.02",
    "--squarecb --gamma_scale 30 -l 0.003",
    "--squarecb --gamma_scale 300 -l 0.003",
]
VOWPAL_EVERY, CHOOSING_EVERY = 8, (8, 48)
"""Vowpal Wabbit plays every eighth test, in the mode that did best on some of those, which differ by budget."""


def ratio(clicks: Array, others: Array) -> str:
    """Of the sums, with half of its 95% interval by a bootstrap over tests."""
    picks = np.random.default_rng(0).integers(len(clicks), size=(2000, len(clicks)))
    return f"{clicks.sum() / others.sum():.3f} ± {1.96 * np.std(clicks[picks].sum(1) / others[picks].sum(1)):.3f}"


def vowpal(mode: str, rates: list[Array], budget: int) -> Array:
    python = python_for("accuracy", HERE / "accuracy" / "peers" / "requirements.txt")
    ends = [end for end in headlines.batch_ends() if end <= budget]
    job = json.dumps({"mode": mode, "ends": ends, "rates": [own.tolist() for own in rates]})
    printed = subprocess.check_output([python, HERE / "loops" / "run_vowpal.py"], input=job, text=True)
    return np.array(json.loads(printed))


def on_upworthy(config: Path, folder: Path) -> None:
    tests = headlines.prepare(load_config(config), folder)
    rates, some = tests.rates(), slice(None, None, VOWPAL_EVERY)
    by_score, by_draw = (headlines.play(tests, folder, explore) for explore in (False, True))
    for budget, scored, drawn, every in zip(headlines.BUDGETS, by_score, by_draw, CHOOSING_EVERY, strict=True):
        even, best = (budget * np.array([pick(own) for own in rates]) for pick in (np.mean, np.max))
        mode = max(VOWPAL_MODES, key=lambda mode: vowpal(mode, rates[::every], budget).sum())
        peer = vowpal(mode, rates[some], budget)
        rows = [
            ["By score, over an even split", ratio(scored, even)],
            ["By draw, over an even split", ratio(drawn, even)],
            ["The best arm, over an even split", ratio(best, even)],
            ["By draw, over by score", ratio(drawn, scored)],
            [f"Vowpal Wabbit {mode} on {len(peer)} tests, over an even split", ratio(peer, even[some])],
            ["By draw on those, over Vowpal Wabbit", ratio(drawn[some], peer)],
        ]
        console.table([f"{len(rates)} tests of {budget:,} impressions", "Clicks"], rows)


def on_simulator(folder: Path) -> None:
    rows, covered = [], []
    for world, every in MARKETS:
        market = campaigns.Market(world, every, Path(mkdtemp(dir=folder)))
        both = market.play(explore=False), market.play(explore=True)
        ratios = [*(own.clicks / own.even_clicks for own in both), *(own.scores / own.clicks for own in both)]
        rows.append([str(world.seed), *(f"{each:.2f}" for each in (*ratios, both[1].fresh_calibration))])
        for least, (in_interval, in_draws, cases) in zip(campaigns.STAGES, both[1].coverage, strict=True):
            covered.append([str(world.seed), str(least), f"{in_interval / cases:.0%}", f"{in_draws / cases:.0%}"])
    titles = ["Clicks over even: by score", "by draw", "Score over truth: by score", "by draw", "without repeats"]
    console.table(["Seed", *titles], rows)
    console.table(["Seed", "New ads, from so many impressions", "Rate in the interval", "In 90% of draws"], covered)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upworthy", nargs="?", type=Path, help="its config; without it, the simulator is played")
    config = parser.parse_args().upworthy
    with TemporaryDirectory() as scratch:
        if config:
            on_upworthy(config, Path(scratch))
        else:
            on_simulator(Path(scratch))


if __name__ == "__main__":
    main()
