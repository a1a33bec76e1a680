"""Scores on traffic that is unlike the training log, in several simulated worlds and on any real sets given."""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import polars as pl
from benchmarks.week import WORLD
from tests.support import traffic
from tests.support.logs import Log

from clickprior.cli import console
from clickprior_training.config import load_config
from clickprior_training.demo.simulator import World

SEEDS = range(10, 15)
"""The method was worked out on worlds with lower seeds."""
RATES = (0.2, 1, 2.5, 8)


def span(values: object) -> str:
    return f"{np.min(values):.2f} to {np.max(values):.2f}"


def main() -> None:
    with TemporaryDirectory() as scratch:

        def folder() -> Path:
            return Path(mkdtemp(dir=scratch))

        table = []
        for name, _, path in (argument.partition("=") for argument in sys.argv[1:]):
            config = load_config(Path(path))
            (file,) = config.log.paths
            rows = pl.read_parquet(file) if file.endswith(".parquet") else pl.read_csv(file)
            table.append([f"Tenfold growth, {name}", f"{traffic.after_tenfold_growth(config, rows, folder()):.2f}"])
        logs = [Log(folder(), World(rows=400_000, seed=seed)) for seed in SEEDS]
        growth = [traffic.after_tenfold_growth(log.config, log.rows, folder()) for log in logs]
        table.append(["Tenfold growth, simulated", span(growth)])

        worlds = [traffic.Deployment(World(rows=30_000, seed=seed), folder()) for seed in SEEDS]
        for times in RATES:
            ratios = [own.popular_ad(own.newest_ads[0], times * own.usual_rate) for own in worlds]
            ratios += [own.popular_ad("new", times * own.usual_rate, described=False) for own in worlds]
            stages = ", then ".join(map(span, np.transpose(ratios)))
            table.append([f"An ad at {times:g}× the usual rate, after 500, 2,000 and 8,000 impressions", stages])
        floods = [own.flood(ad) for own in worlds for ad in (own.newest_ads[1], "new")]
        table.append(["One user's 300 impressions and clicks", span(floods)])

        weeks = [traffic.left_alone(replace(WORLD, seed=seed), folder()) for seed in (WORLD.seed, *SEEDS)]
        table.append(["Left alone for a week", ", ".join(f"{ratio:.3f}" for ratio in weeks)])
        console.table(["Case", "Score over truth, or over the score before"], table)


if __name__ == "__main__":
    main()
