"""A fitted network as a whole version that is not published yet."""

import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from clickprior.models.manifest import METRICS, REPORT, Lineage, Manifest
from clickprior.models.model import Model
from clickprior.models.model_store import ModelStore
from clickprior_training.evaluate import report
from clickprior_training.evaluate.evaluation import Metrics
from clickprior_training.export import export
from clickprior_training.fit.fitting import Fitting
from clickprior_training.replay import survey


@contextmanager
def as_candidate(
    fitting: Fitting, metrics: Metrics, models: ModelStore, parent: Model | None = None, lineage: Lineage | None = None
) -> Iterator[Model]:
    """The version in a draft folder, loaded and equal to torch. The folder has the name that it is published under."""
    learner, dataset = fitting.learner, fitting.dataset
    learnt_until = dataset.log.time_of(fitting.learnt_stop - 1)
    manifest = Manifest(
        features=learner.features.spec,
        config=learner.config.model_dump(mode="json"),
        learnt_until=max(learnt_until, parent.manifest.learnt_until) if parent else learnt_until,
        read_until=dataset.log.last_time,
        parent=parent.version if parent else None,
        trained_at=time.time(),
        lineage=lineage or Lineage(founding_rows=dataset.log.size),
        position_terms=learner.slot_terms,
        missing_shares=survey.missing_shares(learner.features.spec.fields, dataset.chunks(dataset.train)),
    )
    version = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    with models.draft() as draft:
        folder = draft.rename(draft.with_name(version))
        export.export(learner, folder, dataset.validation_window)
        manifest.checksums = dict.fromkeys(os.listdir(folder), "")  # loading needs only the names
        export.verify(learner, Model("exact", manifest, folder), dataset.validation_window)
        if learner.config.model.tries_int8:
            from clickprior_training.export.quantising import quantise

            metrics.int8 = quantise(manifest, folder, dataset.validation_window)
            logging.getLogger("clickprior").info("%s", metrics.int8)
        (folder / METRICS).write_text(metrics.model_dump_json(indent=1))
        (folder / REPORT).write_text(report.render(version, manifest, metrics), "utf-8")
        manifest.write(folder)
        yield Model("candidate", manifest, folder)
