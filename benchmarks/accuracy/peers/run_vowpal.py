"""Vowpal Wabbit, online: it goes on learning through the validation and test rows.

A click is learnt `delay_seconds` after its `click_time`, and any other row that long after its `time`.
Where clicks come late this favours it slightly: it never mistakes a pending click for a non-click.
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from common import SIDES, Log, Setting, benchmark
from vowpalwabbit import Workspace

# Namespaces: U and A hold the user's and the ad's id, u and a their attributes, c the context.
START = {"update": "-l 0.5", "crosses": "", "factors": ""}
UPDATES = [
    *(f"-l {rate}" for rate in (0.12, 0.25, 1, 2)),
    *(f"--adaptive --invariant -l {rate}" for rate in (0.05, 0.1, 0.2, 0.4)),
    *(f"--ftrl --ftrl_alpha {rate} --ftrl_beta 1 --l2 1" for rate in (0.05, 0.15, 0.4)),
    "--sgd --power_t 0 -l 0.02",
    "--coin",
]
CROSSES = ["-q Uc", "-q Ua", "-q Ua -q Uc -q Ac", "-q ua -q ac", "-q ::"]
# Crosses want a lower rate than single features do, so each is tried with several.
CROSS_UPDATES = ["-l 0.2", "-l 0.5", "--adaptive --invariant -l 0.04", "--adaptive --invariant -l 0.1"]
STAGES = [
    [{"update": update} for update in UPDATES],
    [{"crosses": crosses, "update": update} for crosses in CROSSES for update in CROSS_UPDATES],
    [{"update": update} for update in UPDATES],
    [{"factors": "--lrq UA4"}, {"factors": "--lrq ua4"}],
]


def features(log: Log) -> pl.Series:
    """Each row in Vowpal Wabbit's text format, without a label."""

    def token(name: str, value: pl.Expr) -> pl.Expr:
        return pl.lit(f"{name}=") + value.cast(pl.String).fill_null("").str.replace_all(r"[\s|:]", "_")

    parts = []
    for side in SIDES:
        fields = log.spec[side]
        if fields["id"]:
            parts += [pl.lit(f"|{side[0].upper()}"), token("id", pl.col(fields["id"]))]
        parts.append(pl.lit(f"|{side[0]}"))
        parts += [token(name, pl.col(name)) for name in fields["categories"]]
        parts += [pl.col(name).list.eval(token(name, pl.element())).list.join(" ") for name in fields["lists"]]
        for name in fields["numbers"]:
            parts.append(token(name, pl.lit(pl.Series(log.buckets(name)))))
            parts.append(pl.format(f"{name}:{{}}", pl.lit(pl.Series(log.ranks(name)))))
    return log.rows.select(pl.concat_str(parts, separator=" ", ignore_nulls=True)).to_series()


def write_stream(log: Log, path: Path) -> np.ndarray:
    """Write labelled lines to learn and bare lines to score, in time order. Returns which are to score."""
    rows = log.rows.select("time", "click_time", clicked=pl.col("label") == 1, line=features(log))
    lessons = rows.select(
        time=pl.when("clicked").then("click_time").otherwise("time") + log.spec["delay_seconds"],
        line=pl.when("clicked").then(pl.lit("1 ")).otherwise(pl.lit("-1 ")) + pl.col("line"),
        scored=False,
    )
    questions = rows[log.held_out].select("time", "line", scored=True)
    # A label exactly `delay_seconds` old is known; with no delay, a row still must not see its own.
    streams = [lessons, questions] if log.spec["delay_seconds"] > 0 else [questions, lessons]
    stream = pl.concat(streams).sort("time", maintain_order=True)
    stream.select("line").write_csv(path, include_header=False, quote_style="never")
    return stream["scored"].to_numpy()


def fit(stream: Path, scored: np.ndarray, log: Log, setting: Setting, seed: int) -> np.ndarray:
    output = stream.with_name("scores")
    options = f"--quiet -b 24 --loss_function logistic --random_seed {seed}"
    options = " ".join([options, *setting.values()]).split()
    # Given a data file, a workspace runs through it as it is built.
    Workspace(arg_list=[*options, "-d", str(stream), "-p", str(output)]).finish()
    logits = pl.read_csv(output, has_header=False, schema={"logit": pl.Float64})["logit"].to_numpy()
    return 1 / (1 + np.exp(-logits[scored]))


if __name__ == "__main__":
    log = Log.from_command_line()
    with TemporaryDirectory() as scratch:
        stream = Path(scratch) / "stream"
        scored = write_stream(log, stream)
        benchmark(
            log,
            "Vowpal Wabbit",
            "vowpalwabbit",
            partial(fit, stream, scored),
            START,
            STAGES,
            live_counts="no, but learns online",
        )
