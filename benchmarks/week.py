"""A simulated week through HTTP, with drift, new campaigns and late clicks: daily retraining against none."""

import bisect
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from benchmarks import charts
from scipy.special import rel_entr
from tests.support.logs import Log
from tests.support.processes import Server, wait_until

from clickprior.cli import console
from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings
from clickprior_training.backfill import backfill
from clickprior_training.config import load_config
from clickprior_training.demo.simulator import DAY, World
from clickprior_training.retrain import retrain
from clickprior_training.train import train

WORLD = World(rows=450_000, users=15_000, ads=1_500, days=15, drift=0.2, click_delay_seconds=300, seed=3)
SCORE_EVERY = 50
SERVICES = {"retrained daily": "click_time", "frozen": "click_time", "frozen, from a log without click times": None}


def main() -> None:
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        log, servers, settings = Log(Path(scratch, "log"), WORLD), {}, {}
        day_of = ((pl.col("time") - WORLD.end_time) // DAY + WORLD.days - 7).alias("day")
        rows = log.rows.with_columns(day_of)
        past = load_config(log.part(Path(scratch, "past"), rows.filter(pl.col("day") < 0)))
        for number, (name, click_time) in enumerate(SERVICES.items()):
            (home := Path(scratch, str(number))).mkdir()
            config, settings[name] = (
                past.changed({"log": {"click_time": click_time}}),
                Settings(model_store=f"{home}/model_store", data_dir=home / "data", redis_url=None, event_log=None),
            )
            train(config, ModelStore(settings[name].model_store))
            backfill(config, settings[name])
            servers[name] = stack.enter_context(Server(home, "--deadline-ms", 5000))

        silent = pl.when(pl.col("day") < 7).then("clicked").otherwise(0)  # on the eighth day no click is reported
        events, sent = log.events(rows.filter(pl.col("day") >= 0).with_columns(clicked=silent)), 0
        times, scores, truths, table = [event["timestamp"] for event in events], {name: [] for name in SERVICES}, [], []
        for day in range(8):
            sampled = rows.filter(day=day).gather_every(SCORE_EVERY if day < 7 else 1000)
            for row in sampled.iter_rows(named=True):
                due = bisect.bisect_left(times, row["time"])
                for name, server in servers.items():
                    server.send(events[sent:due])
                    scores[name] += server.post("/score", log.request(row))["scores"] * (day < 7)
                sent = due
            truths += [sampled["probability"].to_numpy()] * (day < 7)
            outcome = retrain(settings["retrained daily"])
            table.append([str(day + 1), "promoted" if outcome.version else " ".join(outcome.refusals) or "waited"])
            if outcome.version:
                wait_until(lambda: servers["retrained daily"].score({}, [])["model_version"] == outcome.version)  # noqa: B023

    truth, ends, daily, totals = np.concatenate(truths), np.cumsum(list(map(len, truths)))[:-1], {}, []
    for name, found in scores.items():
        divergence = rel_entr(truth, found) + rel_entr(1 - truth, 1 - np.array(found))
        daily[name] = [float(part.mean()) for part in np.split(divergence, ends)]
        totals.append([name, f"{divergence.mean():.5f}", f"{np.sum(found) / truth.sum():.3f}"])
    console.table(["After day", "Retraining"], table)
    console.table(["Service", "KL from the truth", "Mean score over mean true probability"], totals)
    charts.lines(
        "week.svg", "Log loss above that of the true probabilities (lower is better)", dict(list(daily.items())[:2])
    )


if __name__ == "__main__":
    main()
