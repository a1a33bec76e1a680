"""The reports of a training and of an evaluation: each is one HTML file that loads nothing else."""

from collections.abc import Sequence
from typing import NamedTuple

import jinja2
import numpy as np
from scipy import special

from clickprior.features.counts import Prior
from clickprior.models.manifest import Manifest
from clickprior_training.evaluate.comparison import Evaluation
from clickprior_training.evaluate.evaluation import WARM_ROWS, Metrics, Reliability
from clickprior_training.logs.times import moment

Line = Sequence[tuple[float, float]]


class Chart(NamedTuple):
    """Lines and ticks, scaled to run from 0 to 1."""

    lines: dict[str, Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart(lines: dict[str, Line], x_format: str, y_format: str) -> Chart:
    points = np.array([point for line in lines.values() for point in line] or [(0, 0)], float)
    low, span = points.min(axis=0), np.maximum(np.ptp(points, axis=0), 1e-9)
    x_ticks, y_ticks = (
        [(share, format(low[axis] + share * span[axis], pattern)) for share in (0, 0.25, 0.5, 0.75, 1)]
        for axis, pattern in enumerate((x_format, y_format))
    )
    return Chart(
        {name: ((np.reshape(line, (-1, 2)) - low) / span).tolist() for name, line in lines.items()}, x_ticks, y_ticks
    )


def _density(prior: Prior, widest: float) -> Chart:
    edges = np.linspace(0, widest, 81)
    masses = np.diff(special.betainc(prior.alpha, prior.beta, edges))
    return chart({"": [(0, 0), *zip(edges[:-1] + edges[1] / 2, masses, strict=True), (widest, 0)]}, ".1%", "")


def _reliability(groups: Reliability) -> Chart:
    scored = [(predicted, observed) for predicted, observed, _ in groups]
    top = float(np.max(scored, initial=0))
    return chart({"model": scored, "perfect": [(0, 0), (top, top)]}, ".1%", ".1%")


def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("clickprior_training", "evaluate")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["moment"] = moment
    return environment.get_template(name)


def render_evaluation(evaluation: Evaluation) -> str:
    charts = {name: _reliability(groups) for name, groups in evaluation.reliability.items()}
    return _template("comparison.html").render(evaluation=evaluation, reliability=charts)


def render(version: str, manifest: Manifest, metrics: Metrics) -> str:
    priors = manifest.features.priors
    losses = [point.validation_loss for point in metrics.curve]
    widest = max((special.betaincinv(prior.alpha, prior.beta, 0.995) for prior in priors), default=1)
    curves = {
        "validation": [(point.epochs, point.validation_loss) for point in metrics.curve],
        "training": [(point.epochs, point.training_loss) for point in metrics.curve],
    }
    return _template("report.html").render(
        version=version,
        manifest=manifest,
        metrics=metrics,
        warm_rows=WARM_ROWS,
        reliability=_reliability(metrics.reliability),
        kept=losses.index(min(losses)) if losses else None,
        learning=chart(dict(curves), ".1f", ".4f"),
        priors=[(prior, _density(prior, widest)) for prior in priors],
    )
