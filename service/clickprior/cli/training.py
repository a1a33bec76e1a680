"""The commands that publish a version."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from clickprior.cli.options import ConfigPath, changes_models, with_settings
from clickprior.cli.repeating import duration_seconds, repeat
from clickprior.settings import Settings

REFUSED = 3
"""The exit code of a retraining whose candidate did not pass the gate."""


@with_settings("device", unused=["redis_url"])
@changes_models
def train(
    settings: Settings,
    config: ConfigPath,
) -> None:
    """Train a new version, and print its name. The first version goes live."""
    from clickprior.cli import console
    from clickprior.models.model_store import ModelStore
    from clickprior_training import train as training
    from clickprior_training.init.drafting import read_config

    models = ModelStore(settings.model_store)
    checkpoints = settings.own_data_dir / "checkpoints"
    given = read_config(config)
    trained = training.train(given, models, console.progress, settings.device, checkpoints)
    if trained is None:  # a rank other than the first
        return
    console.slices(trained.metrics)
    console.say(f"Report: {settings.model_store}/{trained.version}/report.html")
    if models.pointer().live == trained.version:
        console.say(f"It is live. Before you serve it, load its counts: clickprior backfill {config}")
    else:
        if given.chooses_keys:
            console.say(f"If any of its keys is new to the store, first run: clickprior backfill {config}")
        console.say(f"Another version is live. To switch: clickprior models promote {trained.version}")
    print(trained.version)


@with_settings("event_log", "device")
@changes_models
def retrain(
    settings: Settings,
    config: Annotated[Path | None, typer.Argument(help="Without it: the config that the live version had.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start afresh, not from the live version's weights.")] = False,
    window: Annotated[str, typer.Option(help="How long after its impression a click still makes it a click.")] = "1h",
    every: Annotated[str | None, typer.Option(help="Repeat at this interval, such as 30m, 1h or 1d.")] = None,
    to: Annotated[
        Literal["live", "canary", "shadow", "none"], typer.Option(help="What a version that passes becomes.")
    ] = "live",
    force: Annotated[bool, typer.Option("--force", help="Pass over the gate, but not over a rollback's hold.")] = False,
) -> None:
    """Train on the history, and promote if the gate passes. Exits with 3 if it refuses.

    With no live version, it trains the first from CONFIG, which needs no log.
    """
    from clickprior.cli import console
    from clickprior_training import retrain as retraining
    from clickprior_training.init.drafting import read_config

    options = retraining.Options(duration_seconds(window), fresh, force, to)

    def once() -> bool:
        given = read_config(config) if config else None
        outcome = retraining.retrain(settings, given, options, console.progress)
        console.say(outcome.summary)
        for reason in outcome.refusals:
            console.say(f"Refused: {reason}")
        if outcome.version:
            print(outcome.version, flush=True)
        return not outcome.refusals

    if every:
        repeat(once, every)
    raise typer.Exit(0 if once() else REFUSED)
