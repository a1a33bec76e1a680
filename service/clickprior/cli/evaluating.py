"""The commands that score a log offline, and publish nothing."""

from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ConfigDict, TypeAdapter

from clickprior.cli.options import ConfigPath, with_settings
from clickprior.settings import Settings


@with_settings()
def predict(
    settings: Settings,
    config: ConfigPath,
    out: Annotated[Path, typer.Option(help="The Parquet file to write: a column `score`, in the log's row order.")],
    version: Annotated[str | None, typer.Option(help="Use this version, not the live one.")] = None,
) -> None:
    """Score each row of a log with the counts that it would have seen."""
    from clickprior.cli import console
    from clickprior.models.loader import borrowed
    from clickprior.models.model_store import ModelStore
    from clickprior_training.init.drafting import read_config
    from clickprior_training.predict import predict as predict_log

    with borrowed(ModelStore(settings.model_store), version) as model:
        rows = predict_log(read_config(config), model, out, console.progress)
    console.say(f"Wrote {rows:,} scores from version {model.version} to {out}.")


@with_settings("device")
def compare(
    settings: Settings,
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
) -> None:
    """Train several models or settings on one split, and tabulate them. Nothing is published."""
    from clickprior.cli import console
    from clickprior_training.compare import compare as compare_variants
    from clickprior_training.fit.variants import variants
    from clickprior_training.init.drafting import read_config

    given = read_config(config)
    chosen = variants(given, vary or [], cross)
    results = compare_variants(given, chosen, seeds, console.progress, settings.device)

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
        writer = TypeAdapter[Any](Any, config=ConfigDict(ser_json_inf_nan="constants"))
        out.write_bytes(writer.dump_json(results, indent=1))
