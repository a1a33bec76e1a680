"""The commands that give a new user a config: for their own log, or for a simulated one."""

from pathlib import Path
from typing import Annotated

import typer

from clickprior.errors import InputError


def init(
    log: Annotated[
        str,
        typer.Argument(
            help="A CSV, JSON, Parquet or Excel file, an archive, a folder, a glob, or a .toml with only [log]."
        ),
    ],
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
    time_zone: Annotated[str, typer.Option(help='Of times that name no zone: "Europe/Berlin".')] = "UTC",
    force: Annotated[bool, typer.Option("--force", help="Replace the config if it exists.")] = False,
) -> None:
    """Write a commented config from a log."""
    from clickprior.cli import console
    from clickprior_training.init.drafting import Hints, complete_config, draft_config

    if out.exists() and out.stat().st_size and not force:
        raise InputError(f"{out} exists. Choose another --out, or pass --force to replace it.")
    hints = Hints(label, time, user, ad, user_table, ad_table, time_format, time_zone)
    folder = out.resolve().parent
    draft = complete_config(Path(log), folder, hints) if log.endswith(".toml") else draft_config(log, folder, hints)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(draft.text, "utf-8")
    console.say(draft.text)
    console.table(["Role", "Columns", "Doubt"], ([role, _few(names), doubt] for role, names, doubt in draft.decisions))
    console.say(f"Wrote {out}. Read it, then run: clickprior train {out}")


def _few(names: list[str]) -> str:
    return ", ".join(names if len(names) <= 5 else [*names[:4], f"and {len(names) - 4} more"])


def simulate(
    folder: Annotated[Path, typer.Argument(help="Where to write the log, its side tables and its config.")],
    rows: Annotated[int, typer.Option(help="Impressions.", min=10)] = 200_000,
    users: Annotated[int, typer.Option(help="Users. Not all of them appear.", min=1)] = 20_000,
    ads: Annotated[int, typer.Option(help="Ads. Each lives a few days.", min=1)] = 1_000,
    days: Annotated[float, typer.Option(help="How long the log runs.", min=0.1)] = 14,
    seed: Annotated[int, typer.Option(help="The same seed gives the same log.", min=0)] = 0,
    truth: Annotated[bool, typer.Option("--truth", help="Add each row's true `probability`, which leaks.")] = False,
) -> None:
    """Write a simulated ad log."""
    from clickprior_training.demo.simulator import Simulator, World

    if (folder / "clickprior.toml").exists():
        raise InputError(f"{folder} holds a log already. Choose another folder.")
    print(Simulator(World(rows, users, ads, days, seed=seed)).write(folder, truth=truth))
