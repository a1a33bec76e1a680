"""The commands that score a log offline, and publish nothing."""

import gc
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ConfigDict, TypeAdapter

from clickprior.cli.options import ConfigPath, with_settings
from clickprior.cli.repeating import duration_seconds
from clickprior.settings import COMMON, Settings


@with_settings("event_log")
def evaluate(
    settings: Settings,
    config: Annotated[
        Path | None, typer.Argument(help="A log's config. Without it: the history's rows that no version has learnt.")
    ] = None,
    version: Annotated[
        list[str] | None, typer.Option(help="Judge this version, not the live one. May be repeated.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also give the figures for each value of this column. May be repeated."),
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Compare with another model's scores in this column.")
    ] = None,
    window: Annotated[
        str, typer.Option(help="For the history: how long after its impression a click still makes it a click.")
    ] = "1h",
    out: Annotated[Path | None, typer.Option(help="Also write every figure as JSON.")] = None,
    report: Annotated[Path, typer.Option(help="The HTML report to write.")] = Path("evaluation.html"),
) -> None:
    """Judge versions on the same rows, of a log or of the history. Nothing is published."""
    from clickprior.cli import console
    from clickprior.models.loader import borrowed
    from clickprior.models.model_store import ModelStore
    from clickprior_training.appraisal import sources
    from clickprior_training.appraisal.judge import judge
    from clickprior_training.evaluate.report import render_evaluation
    from clickprior_training.init.drafting import read_config

    window_seconds, question = duration_seconds(window), sources.Question(by or (), against)
    for path in filter(None, (out, report)):
        path.parent.mkdir(parents=True, exist_ok=True)
    store = ModelStore(settings.model_store)
    with ExitStack() as stack:
        models = [stack.enter_context(borrowed(store, name)) for name in dict.fromkeys(version or [""])]
        if config:
            source = sources.from_log(settings, read_config(config), question)
        else:
            source = sources.from_history(settings, models, window_seconds, question)
        evaluation = judge(source, models, question, console.progress)

    console.comparison("Slice", [evaluation.overall])
    for column, groups in evaluation.by.items():
        console.comparison(column, groups)
    if len(evaluation.overall.models) > 1:
        console.say("Δ is against the first model, by a paired bootstrap over users.")
    for line in (*evaluation.notices, *evaluation.verdicts):
        console.say(line)
    if out:
        out.write_text(evaluation.model_dump_json(indent=1), "utf-8")
    report.write_text(render_evaluation(evaluation), "utf-8")
    console.say(f"Report: {report}")


@with_settings("event_log", unused=["redis_url"])
def predict(
    settings: Settings,
    config: ConfigPath,
    out: Annotated[Path, typer.Option(help="The Parquet file to write: a column `score`, in the log's row order.")],
    version: Annotated[str | None, typer.Option(help="Use this version, not the live one.")] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy this column beside `score`. May be repeated.")
    ] = None,
) -> None:
    """Score each row of a log with the counts that it would have seen, starting from the history's."""
    gc.set_threshold(50_000)  # or the collector walks all that is imported, again and again
    from clickprior.cli import console
    from clickprior.models.loader import borrowed
    from clickprior.models.model_store import ModelStore
    from clickprior_training.history.table import History
    from clickprior_training.init.drafting import read_config
    from clickprior_training.predict import predict as predict_log

    with borrowed(ModelStore(settings.model_store), version) as model:
        rows = predict_log(read_config(config), model, out, console.progress, History.of(settings), keep or ())
    console.say(f"Wrote {rows:,} scores from version {model.version} to {out}.")
    gc.freeze()  # and once more at exit


@with_settings("device", unused=COMMON)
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
