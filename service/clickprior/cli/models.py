"""The commands that change what running services use."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from clickprior.cli.options import changes_models, with_settings
from clickprior.errors import InputError, ModelError, Unavailable
from clickprior.settings import Settings

if TYPE_CHECKING:
    from clickprior.models.pointer import Pointer

app = typer.Typer(help="List versions, and change which ones running services use.", no_args_is_help=True)
Version = Annotated[str, typer.Argument(help="A name from `clickprior models list`.")]
Trial = Annotated[str | None, typer.Argument(help="A name from `clickprior models list`.")]
Off = Annotated[bool, typer.Option("--off", help="End it.")]


@app.command("list")
@with_settings()
def list_versions(settings: Settings) -> None:
    """Show each version's state and held-out metrics, any hold, and how a canary or a shadow compares."""
    from clickprior.cli import console
    from clickprior.models.model_store import ModelStore

    models = ModelStore(settings.model_store)
    versions, pointer = models.versions(), models.pointer()
    if not versions:
        console.say(f"{settings.model_store} has no versions. Run `clickprior train CONFIG`, or check --model-store.")
        return
    rows = []
    for version in versions:
        state = pointer.roles(version)
        if pointer.hold and pointer.hold.version == version:
            state.append("rolled back")
        try:
            backbone = models.manifest(version).config["model"]["name"]
            held = models.metrics(version)["slices"]["all"]
        except ModelError as error:
            state, backbone, held = [*state, "damaged"], "", {}
            console.say(str(error))
        figures = [console.figure(held.get(name)) for name in ("auc", "log_loss", "calibration")]
        rows.append([version, ", ".join(state), backbone, *figures, console.figure(held.get("clicks"), ",")])
    console.table(["Version", "State", "Backbone", "AUC", "Log loss", "Calibration", "Test clicks"], rows)
    if len(versions) > 1:
        console.say("Each has test rows of its own. To compare versions on the same rows, run `clickprior evaluate`.")
    if pointer.hold:
        print(pointer.hold.in_words())
    try:
        _show_live_figures(settings, pointer)
    except Unavailable as error:
        console.say(f"Live figures are left out. {error}")


def _show_live_figures(settings: Settings, pointer: Pointer) -> None:
    """Only the live version's lifetime is shown: another's has other hours, so the two cannot be compared."""
    from clickprior.cli import comparisons, console
    from clickprior.models.comparing import read_comparisons
    from clickprior.store import totals, with_store
    from clickprior.store.base import Store

    async def show(store: Store) -> None:
        if pointer.live and (outcomes := (await totals.report(store, pointer.live))[0]):
            print(
                f"In all its {outcomes.impressions:,.0f} impressions, the live version has a log loss of "
                f"{console.figure(outcomes.log_loss)} and a calibration of {console.figure(outcomes.calibration)}."
            )
        for comparison in await read_comparisons(store, pointer):
            print()
            comparisons.show(comparison)
        if pointer.shadow and (shadowing := (await totals.report(store, pointer.shadow))[1]):
            console.say(
                f"On {shadowing.ads:,.0f} ads the shadow scored {shadowing.mean_shadow_score:.4f} on average, against "
                f"{shadowing.mean_served_score:.4f} served. They differ by {shadowing.mean_difference:.4f} an ad."
            )

    with_store(settings, show)


@app.command()
@with_settings()
@changes_models
def promote(settings: Settings, version: Version) -> None:
    """Check a version and make it live, which ends a hold. Workers follow within two seconds."""
    from clickprior.models import promotion

    promotion.promote(settings, version)
    print(f"{version} is live.")


@app.command()
@with_settings()
@changes_models
def rollback(settings: Settings) -> None:
    """Go back to the version that was live before this one, and hold automatic promotion."""
    from clickprior.cli import console
    from clickprior.models import promotion
    from clickprior.models.model_store import ModelStore

    print(f"{promotion.rollback(settings)} is live.")
    console.say("`retrain` will promote nothing until you run `clickprior models resume`, or promote a version.")
    if canary := ModelStore(settings.model_store).pointer().canary:
        console.say(f"The canary, {canary}, still answers its users. To end it, run `clickprior models canary --off`.")


@app.command()
@with_settings(unused=["data_dir", "redis_url"])
@changes_models
def resume(settings: Settings) -> None:
    """End the hold that a rollback puts on automatic promotion."""
    from clickprior.models import promotion

    print("Automatic promotion is resumed." if promotion.resume(settings) else "Automatic promotion is not on hold.")


@app.command()
@with_settings()
@changes_models
def shadow(
    settings: Settings,
    version: Trial = None,
    share: Annotated[float, typer.Option(help="Of requests, and of reported impressions.", min=0, max=1)] = 0.1,
    off: Off = False,
) -> None:
    """Score a sample of requests with a second version too, after they have been answered."""
    _try_out(settings, "shadow", version, share, off)


@app.command()
@with_settings()
@changes_models
def canary(
    settings: Settings,
    version: Trial = None,
    share: Annotated[float, typer.Option(help="Of users.", min=0, max=1)] = 0.05,
    off: Off = False,
) -> None:
    """Answer a stable share of users with a second version."""
    _try_out(settings, "canary", version, share, off)


def _try_out(
    settings: Settings, role: Literal["canary", "shadow"], version: str | None, share: float, off: bool
) -> None:
    from clickprior.models import promotion

    if off == (version is not None):
        raise InputError(f"Name a version to start a {role}, or pass --off to end it.")
    promotion.try_out(settings, role, version if share else None, share)
    print(f"{version} is the {role}, with a share of {share:g}." if version and share else f"There is no {role}.")


@app.command()
@with_settings(unused=["data_dir", "redis_url"])
@changes_models
def prune(
    settings: Settings,
    keep: Annotated[int, typer.Option(help="How many of the newest versions stay.", min=0)] = 5,
) -> None:
    """Delete old versions, but never one in use or the rollback target."""
    from clickprior.models import promotion

    removed = promotion.prune(settings, keep)
    print("\n".join(f"Deleted {version}." for version in removed) or "There is nothing to delete.")
