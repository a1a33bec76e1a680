"""The command that brings the store up to the logs."""

from typing import Annotated

import typer

from clickprior.cli.options import ConfigPath, with_settings
from clickprior.errors import InputError
from clickprior.settings import Settings


@with_settings("event_log", "dedupe_hours")
def backfill(
    settings: Settings,
    config: ConfigPath,
    overlap: Annotated[
        str | None,
        typer.Option(help="For rows from the same period as a different log that was backfilled: skip or add them."),
    ] = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Also count recent logged events again that a failover may have lost.")
    ] = False,
) -> None:
    """Load a log's counts, ads and users into the store, and what it lacks of the event log. Safe to run again."""
    from clickprior.cli import console
    from clickprior.counts.keys import describe
    from clickprior_training import backfill as backfilling
    from clickprior_training.init.drafting import read_config

    if overlap not in (None, "skip", "add"):
        raise InputError(f"--overlap must be skip or add, not {overlap!r}.")
    given = read_config(config)
    done = backfilling.backfill(given, settings, console.progress, overlap, repair)
    if given.log.time:
        print(f"Counted {done.rows:,} new rows of the log. The store or the event log had {done.known_rows:,}.")
    else:
        print("The log has no times, so its rows are not counted.")
    if done.new_keys:
        print(f"Filled in the past of these new keys: {', '.join(map(describe, done.new_keys))}.")
    stored = f"{done.ads:,} ads and {done.users:,} users"
    print(f"Counted {done.events:,} impressions from the event log, and stored {stored}.")


@with_settings("event_log")
def migrate(settings: Settings) -> None:
    """Bring what an earlier release stored up to date. Stop its service first. Safe to repeat, and to kill."""
    from clickprior.migration.store import migrate_store
    from clickprior.store import with_store

    print("The store is up to date." if with_store(settings, migrate_store) else "There is nothing to migrate.")
