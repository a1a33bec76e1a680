"""The commands that change the history, and bring the store up to it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from clickprior.cli.options import say_unused, with_settings
from clickprior.cli.repeating import duration_seconds, repeat
from clickprior.errors import InputError
from clickprior.settings import Settings

if TYPE_CHECKING:
    from clickprior_training.backfill import Backfilled

app = typer.Typer(help="See what the history holds, and drop its older rows.", no_args_is_help=True)


@with_settings("event_log", unused=["dedupe_hours"])
def backfill(
    settings: Settings,
    config: Annotated[Path | None, typer.Argument(help="Its log is added to the history, once.")] = None,
    every: Annotated[str | None, typer.Option(help="Repeat at this interval, such as 30s, 1m or 1h.")] = None,
    overlap: Annotated[
        Literal["skip", "add"] | None,
        typer.Option(help="For rows from the same period as a different log that was backfilled."),
    ] = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Build the store anew, whatever it holds.")] = False,
    repair: Annotated[bool, typer.Option("--repair", hidden=True)] = False,
) -> None:
    """Add the event log and a config's log to the history, and bring the store up to it. Safe to run again."""
    from clickprior.cli import console
    from clickprior_training import backfill as backfilling
    from clickprior_training.history.turns import is_anothers_turn
    from clickprior_training.init.drafting import read_config
    from clickprior_training.progress import quiet

    def once() -> None:
        if every and is_anothers_turn(settings.history_url):
            return
        given = read_config(config) if config else None
        done = backfilling.backfill(given, settings, quiet if every else console.progress, overlap, rebuild)
        if given and given.log and not given.log.time:
            print("The log has no times, so its rows are not counted.")
            done = done._replace(imported=None)
        if not every or done.folded_impressions or done.synced.rebuilt or done.synced.impressions:
            print("\n".join(_described(done)), flush=True)

    if repair:  # every backfill repairs
        say_unused("--repair")
    if every and rebuild:
        raise InputError("--rebuild is for one run. Leave out --every.")
    if every:
        repeat(once, every)
    once()


def _described(done: Backfilled) -> list[str]:
    from clickprior.counts.keys import describe

    lines = []
    if log := done.imported:
        lines.append(f"Counted {log.new_rows:,} new rows of the log, and passed over {log.known_rows:,}.")
        if log.late_clicks:
            lines.append(f"Added {log.late_clicks:,} late clicks to rows that the history had.")
        if log.restated_rows:
            lines.append(f"Took the report's new counts for {log.restated_rows:,} rows that the history had.")
    lines.append(f"Moved {done.folded_impressions:,} impressions from the event log to the history.")
    if done.synced.new_keys:
        lines.append(f"Filled in the past of these new keys: {', '.join(map(describe, done.synced.new_keys))}.")
    if done.synced.rebuilt:
        lines.append("Built the store from the history.")
    elif done.synced.impressions:
        lines.append(f"Counted {done.synced.impressions:,} impressions that the store lacked.")
    if done.synced.ads or done.synced.users:
        lines.append(f"Stored {done.synced.ads:,} ads and {done.synced.users:,} users.")
    return lines


@with_settings("event_log")
def erase(
    settings: Settings,
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="May be repeated.")] = None,
    users: Annotated[Path | None, typer.Option(metavar="FILE", help="A UTF-8 file with one id a line.")] = None,
) -> None:
    """Remove users from the history, the event log and the store, with their share of the ads' counts."""
    from clickprior.cli import console
    from clickprior_training.history import erasing

    try:
        listed = users.read_text("utf-8-sig").split("\n") if users else []
    except UnicodeDecodeError:
        raise InputError(f"{users}: is not UTF-8 text. Save it as UTF-8.") from None
    if any("\0" in line for line in listed):
        raise InputError(f"{users}: is not UTF-8 text. Save it as UTF-8.")
    erased = erasing.erase(settings, [*(user or []), *listed], console.progress)
    print(f"Erased {erased.users:,} users. {erased.found:,} of them had rows: {erased.impressions:,} impressions.")
    print("The next retraining drops their embeddings. `retrain --fresh` also unlearns what they did.")


@app.command()
@with_settings("event_log", unused=["model_store", "redis_url"])
def status(settings: Settings) -> None:
    """Show what the history holds."""
    from clickprior_training.history import status as reporting

    held = reporting.status(settings)
    lines = {
        "History": f"{settings.history_url}, at batch {held.batch:,}",
        "Impressions": f"{held.impressions:,}, of which {held.from_events:,} came as events",
        "Clicks": f"{held.clicks:,}",
        "Period": f"{_moment(held.first_time)} to {_moment(held.last_time)}" if held.impressions else "none",
        "Pruned": f"{held.pruned_rows:,} more rows, from before {_moment(held.pruned_before)}"
        if held.pruned_rows
        else "nothing",
        "Erased users": f"{held.erased_users:,}",
        "Size": f"{held.row_bytes / 1e6:,.1f} MB of rows, {held.count_bytes / 1e6:,.1f} MB of counts",
        "Not yet folded": f"{held.tail_bytes / 1e6:,.1f} MB of events",
    }
    for name, text in lines.items():
        print(f"{name:<16}{text}")


@app.command()
@with_settings("event_log")
def prune(
    settings: Settings,
    keep: Annotated[str, typer.Option(help="How much to keep, such as 90d, counted back from the newest row.")],
) -> None:
    """Drop older rows. They stay in the counts, and can no longer be trained on."""
    from clickprior.cli import console
    from clickprior_training.history import pruning

    if keep[-1:].isdigit():
        raise InputError(f"--keep {keep} needs a unit. For days, write {keep}d.")
    dropped = pruning.prune(settings, duration_seconds(keep), console.progress)
    print(f"Dropped {dropped.rows:,} rows from before {_moment(dropped.before)}.")
    if dropped.still_open:
        print(f"{dropped.still_open:,} more stay until their ids close, --dedupe-hours after they were received.")


def _moment(seconds: float | None) -> str:
    from clickprior.schemas import in_utc

    return "never" if seconds is None else in_utc(max(seconds, 0))


@with_settings("event_log", "dedupe_hours")
def migrate(settings: Settings) -> None:
    """Bring what an earlier release stored up to date. Stop its service first. Safe to repeat, and to kill."""
    from clickprior.cli import console
    from clickprior_training import migrate as migrating

    migrated = migrating.migrate(settings, console.progress)
    print("The store and the event log are up to date." if migrated else "There is nothing to migrate.")
