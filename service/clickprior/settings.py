"""Settings. Each is also an option of the commands that use it, and a CLICKPRIOR_* variable."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

_FOR_WORKERS = "_CLICKPRIOR_SETTINGS"


@dataclass(frozen=True)
class Settings:
    model_store: str = "model_store"
    data_dir: Path = Path("data")
    redis_url: str | None = field(default=None, repr=False)
    event_log: str | None = None
    api_key: str | None = field(default=None, repr=False)
    scoring_key: str | None = field(default=None, repr=False)
    deadline_ms: float = 20.0
    max_in_flight: int = 128
    dedupe_hours: float = 48.0

    @property
    def event_log_url(self) -> str:
        return self.event_log or str(self.data_dir / "log")

    def bequeath(self) -> None:
        """Pass these settings to the workers that this process starts."""
        os.environ[_FOR_WORKERS] = json.dumps(asdict(self), default=str)

    @classmethod
    def inherited(cls) -> "Settings":
        given = json.loads(os.environ[_FOR_WORKERS])
        return cls(**given | {"data_dir": Path(given["data_dir"])})
