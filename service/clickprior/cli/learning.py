"""The commands that start from a log."""

import re
import time
from pathlib import Path
from typing import Annotated

import typer

from clickprior.cli.options import ConfigPath, DataDir, DedupeHours, Device, EventLog, Models, RedisUrl
from clickprior.errors import ClickpriorError, InputError
from clickprior.settings import Settings

REFUSED = 3
"""The exit code of a retraining whose candidate did not pass the gate."""


def init(
    log: Annotated[str, typer.Argument(help="A CSV, TSV, JSON Lines or Parquet file, compressed or not, or a glob.")],
    out: Annotated[Path, typer.Option(help="The config to write.")] = Path("clickprior.toml"),
    label: Annotated[str | None, typer.Option(help="The column that says whether it was clicked.")] = None,
    time: Annotated[str | None, typer.Option(help="The column of the impression's time.")] = None,
    user: Annotated[str | None, typer.Option(help="The column of the user's id.")] = None,
    ad: Annotated[str | None, typer.Option(help="The column of the ad's id.")] = None,
    user_table: Annotated[str | None, typer.Option(help="A file of users' attributes, by id.")] = None,
    ad_table: Annotated[str | None, typer.Option(help="A file of ads' attributes, by id.")] = None,
    time_format: Annotated[
        str | None, typer.Option(help='For times that are not Unix or ISO: "%d/%m/%Y %H:%M".')
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the config if it exists.")] = False,
) -> None:
    """Write a commented config from a log."""
    from clickprior.cli import console
    from clickprior_training.init.drafting import Hints, draft_config

    if out.exists() and out.stat().st_size and not force:
        raise InputError(f"{out} exists. Choose another --out, or pass --force to replace it.")
    text = draft_config(log, out.resolve().parent, Hints(label, time, user, ad, user_table, ad_table, time_format))
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, "utf-8")
    console.say(f"{text}\nWrote {out}. Read it, then run: clickprior train {out}")


def train(
    config: ConfigPath,
    model_store: Models = Settings.model_store,
    data_dir: DataDir = Settings.data_dir,
    redis_url: RedisUrl = None,
    device: Device = "cpu",
) -> None:
    """Train a new version, and print its name. The first version goes live."""
    from clickprior.cli import console
    from clickprior.models.model_store import ModelStore
    from clickprior_training import train as training
    from clickprior_training.init.drafting import read_config

    models = ModelStore(model_store)
    trained = training.train(read_config(config), models, console.progress, device, data_dir / "checkpoints")
    if trained is None:  # a rank other than the first
        return
    console.slices(trained.metrics)
    console.say(f"Report: {model_store}/{trained.version}/report.html")
    if models.pointer().live != trained.version:
        console.say(f"Another version is live. To switch: clickprior models promote {trained.version}")
    print(trained.version)


def predict(
    config: ConfigPath,
    out: Annotated[Path, typer.Option(help="The Parquet file to write: a column `score`, in the log's row order.")],
    version: Annotated[str | None, typer.Option(help="Use this version, not the live one.")] = None,
    model_store: Models = Settings.model_store,
    data_dir: DataDir = Settings.data_dir,
    redis_url: RedisUrl = None,
) -> None:
    """Score each row of a log with the counts that it would have seen."""
    from clickprior.cli import console
    from clickprior.models.loader import borrowed
    from clickprior.models.model_store import ModelStore
    from clickprior_training import predict as prediction
    from clickprior_training.init.drafting import read_config

    with borrowed(ModelStore(model_store), version) as model:
        rows = prediction.predict(read_config(config), model, out, console.progress)
    console.say(f"Wrote {rows:,} scores from version {model.version} to {out}.")


def compare(
    config: ConfigPath,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            help="A key of [model] or [training] and the values to try, such as name=fm,dcn_v2 or "
            "counts=none,masses+smoothed. May be repeated. Without it: the nine backbones."
        ),
    ] = None,
    cross: Annotated[bool, typer.Option("--cross", help="Try every combination, not one change at a time.")] = False,
    seeds: Annotated[int, typer.Option(help="Train each variant this many times, and average.", min=1)] = 1,
    out: Annotated[Path | None, typer.Option(help="Also write every figure, slices included, as JSON.")] = None,
    model_store: Models = Settings.model_store,
    data_dir: DataDir = Settings.data_dir,
    redis_url: RedisUrl = None,
    device: Device = "cpu",
) -> None:
    """Train several models or settings on one split, and tabulate them. Nothing is published."""
    from pydantic_core import to_json

    from clickprior.cli import console
    from clickprior_training import compare as comparison
    from clickprior_training.init.drafting import read_config

    given = read_config(config)
    results = comparison.compare(given, comparison.variants(given, vary or [], cross), seeds, console.progress, device)

    def interval(bounds: tuple[float, float] | None) -> str:
        return f"{bounds[0]:+.4f} to {bounds[1]:+.4f}" if bounds else ""

    headers = ["Variant", "Validation NE", "AUC", "Δ AUC, 95%", "Log loss", "Δ log loss, 95%", "NE"]
    console.table(
        [*headers, "New users' AUC", "New ads' AUC", "Training s", "Scoring µs, 100 ads"],
        (
            [
                result.name,
                console.figure(result.validation_normalised_entropy),
                console.figure(result.slices["all"].auc),
                interval(result.auc_gain),
                console.figure(result.slices["all"].log_loss),
                interval(result.log_loss_gain),
                console.figure(result.slices["all"].normalised_entropy),
                *(console.figure(result.slices[name].auc) for name in ("new users", "new ads")),
                f"{result.training_seconds:.1f}",
                f"{result.scoring_seconds * 1e6:.0f}",
            ]
            for result in results
        ),
    )
    console.say(
        "Δ is against the first row, by a paired bootstrap over users. Choose by validation NE: lower is better."
    )
    if out:
        out.write_bytes(to_json(results, indent=1))


def backfill(
    config: ConfigPath,
    overlap: Annotated[
        str | None,
        typer.Option(help="For rows from the same period as a different log that was backfilled: skip or add them."),
    ] = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Also count recent logged events again that a failover may have lost.")
    ] = False,
    model_store: Models = Settings.model_store,
    data_dir: DataDir = Settings.data_dir,
    redis_url: RedisUrl = None,
    event_log: EventLog = None,
    dedupe_hours: DedupeHours = Settings.dedupe_hours,
) -> None:
    """Load a log's counts and ads into the store, and what it lacks of the event log. Safe to run again."""
    from clickprior.cli import console
    from clickprior.counts.keys import describe
    from clickprior_training import backfill as backfilling
    from clickprior_training.init.drafting import read_config

    if overlap not in (None, "skip", "add"):
        raise InputError(f"--overlap must be skip or add, not {overlap!r}.")
    settings = Settings(model_store, data_dir, redis_url, event_log, dedupe_hours=dedupe_hours)
    done = backfilling.backfill(given := read_config(config), settings, console.progress, overlap, repair)
    if given.log.time:
        print(f"Counted {done.rows:,} new rows of the log. The store or the event log had {done.known_rows:,}.")
    else:
        print("The log has no times, so its rows are not counted.")
    if done.new_keys:
        print(f"Filled in the past of these new keys: {', '.join(map(describe, done.new_keys))}.")
    print(f"Counted {done.events:,} impressions from the event log, and stored {done.ads:,} ads.")


def retrain(
    config: Annotated[Path | None, typer.Argument(help="Without it: the config that the live version had.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start afresh, not from the live version's weights.")] = False,
    window: Annotated[str, typer.Option(help="How long after its impression a click still makes it a click.")] = "1h",
    every: Annotated[str | None, typer.Option(help="Repeat at this interval, such as 30m, 1h or 1d.")] = None,
    model_store: Models = Settings.model_store,
    data_dir: DataDir = Settings.data_dir,
    redis_url: RedisUrl = None,
    event_log: EventLog = None,
    device: Device = "cpu",
) -> None:
    """Train on what the service has logged, and promote if the gate passes. Exits with 3 if it does not."""
    from clickprior.cli import console
    from clickprior_training import retrain as retraining
    from clickprior_training.init.drafting import read_config

    settings, window_seconds = Settings(model_store, data_dir, redis_url, event_log), _seconds(window)

    def once() -> bool:
        given = read_config(config) if config else None
        outcome = retraining.retrain(settings, given, window_seconds, fresh, console.progress, device)
        console.say(outcome.summary)
        for reason in outcome.refusals:
            console.say(f"Refused: {reason}")
        if outcome.version:
            print(outcome.version, flush=True)
        return not outcome.refusals

    if every is None:
        raise typer.Exit(0 if once() else REFUSED)
    interval_seconds = max(_seconds(every), 1)
    while True:
        due = time.monotonic() + interval_seconds
        try:
            once()
        except (ClickpriorError, OSError) as error:
            console.say(f"Error: {error}")
        time.sleep(max(0, due - time.monotonic()))


def _seconds(duration: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd]?)", duration)):
        raise InputError(f"{duration!r} is not a duration. Write it like 90s, 30m, 1h or 1d.")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}[match[2]]


def simulate(
    folder: Annotated[Path, typer.Argument(help="Where to write the log, its side tables and its config.")],
    rows: Annotated[int, typer.Option(help="Impressions.", min=10)] = 200_000,
    users: Annotated[int, typer.Option(help="Users. Not all of them appear.", min=1)] = 20_000,
    ads: Annotated[int, typer.Option(help="Ads. Each lives a few days.", min=1)] = 1_000,
    days: Annotated[float, typer.Option(help="How long the log runs.", min=0.1)] = 14,
    seed: Annotated[int, typer.Option(help="The same seed gives the same log.", min=0)] = 0,
) -> None:
    """Write a simulated ad log whose true click probabilities are known."""
    from clickprior_training.demo.simulator import Simulator, World

    if (folder / "clickprior.toml").exists():
        raise InputError(f"{folder} holds a log already. Choose another folder.")
    print(Simulator(World(rows, users, ads, days, seed=seed)).write(folder))
