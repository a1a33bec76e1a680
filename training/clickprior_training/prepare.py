"""Making sure that there is something to serve."""

import time
from dataclasses import replace
from pathlib import Path

from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings
from clickprior_training.backfill import backfill
from clickprior_training.demo.simulator import DEMO, Simulator
from clickprior_training.init.drafting import read_config
from clickprior_training.migrate import migrate
from clickprior_training.progress import Progress


def simulated_config(settings: Settings) -> Path:
    return settings.data_dir / "simulated" / "clickprior.toml"


def prepare(path: Path | None, settings: Settings, progress: Progress) -> str:
    """Returns what it did. The store is filled first, so that a run which is cut short starts again."""
    migrate(settings, progress)
    models = ModelStore(settings.model_store)
    if live := models.pointer().live:
        return f"Version {live} is live already."
    from clickprior_training.train import train  # here, since torch is slow to import

    if path is None:
        path = simulated_config(settings)
        if not path.exists():
            Simulator(replace(DEMO, end_time=time.time() - 3600)).write(path.parent)
    config = read_config(path)
    backfill(config, settings, progress)
    trained = train(config, models, progress)
    assert trained
    if config.chooses_keys:
        backfill(None, settings, progress)
    return f"Trained version {trained.version} on {path}. Its report: {models.url}/{trained.version}/report.html"
