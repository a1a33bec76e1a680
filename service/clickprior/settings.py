"""Settings. Each field is a CLICKPRIOR_* variable, and an option of the commands that name it."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from clickprior.errors import InputError

PREFIX = "CLICKPRIOR_"
COMMON = ("model_store", "data_dir", "redis_url", "namespace")
"""What says which deployment is meant. `Scorer` reads these, and so does every command that has settings."""


class SettingError(InputError):
    """One setting is wrong. Its value is left out, because it may be a key or hold a password."""

    def __init__(self, name: str, problem: str, source: str) -> None:
        super().__init__(f"{source} is wrong. {problem}.")
        self.name = name
        self.problem = problem


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )

    model_store: str = Field("model_store", min_length=1, description="The folder or s3:// URL of model versions.")
    data_dir: Path = Field(
        Path("data"), description="Holds the embedded store, the event log and working copies of models."
    )
    redis_url: str | None = Field(
        None, repr=False, description="Redis, Valkey, Sentinel or Cluster. Without it: the embedded store."
    )
    namespace: str | None = Field(
        None,
        pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$",
        description="Deployments with different names share a Redis and see nothing of each other.",
    )
    event_log: str | None = Field(None, description="A folder or s3:// URL for the event log, if not in --data-dir.")
    dedupe_hours: float = Field(
        48.0, ge=0, description="How long an event's id is remembered, to refuse repeats and to join clicks."
    )
    deadline_ms: float = Field(
        20.0, ge=1, description="How long scoring waits for the store before it answers degraded."
    )

    host: str = Field(
        "127.0.0.1", description="The address to listen on. Any but loopback needs a key, or --no-api-key."
    )
    port: int = Field(8000, ge=1, le=65535, description="The port to listen on.")
    workers: int = Field(1, ge=1, description="Processes. One keeps one core busy.")
    max_in_flight: int = Field(128, ge=1, description="Requests that a worker holds for each route. More get a 503.")
    api_key: str | None = Field(
        None, repr=False, description="May call everything. Prefer the variable: options show in `ps`."
    )
    scoring_key: str | None = Field(None, repr=False, description="May score and read, but not write.")
    no_api_key: bool = Field(False, description="Without a key, listen beyond loopback and answer any Host.")

    device: str = Field("cpu", description="Where to train: cpu, or cuda.")

    @property
    def is_guarded(self) -> bool:
        """By a key, or by something else."""
        return bool(self.api_key or self.scoring_key or self.no_api_key)

    @property
    def event_log_url(self) -> str:
        """This namespace's part of the event log."""
        shared = self.event_log or str(self.data_dir / "log")
        return f"{shared.rstrip('/')}/namespaces/{self.namespace}" if self.namespace else shared

    @property
    def history_url(self) -> str:
        """Beside the event log, since everything that reads or folds the one needs the other."""
        is_usual = not self.event_log or Path(self.event_log).resolve() == (self.data_dir / "log").resolve()
        return str(self.own_data_dir / "history") if is_usual else f"{self.event_log_url}/history"

    @property
    def own_data_dir(self) -> Path:
        """This namespace's part of `data_dir`."""
        return self.data_dir / "namespaces" / self.namespace if self.namespace else self.data_dir

    @classmethod
    def read(
        cls, names: Collection[str], given: Mapping[str, object], defaults: Mapping[str, object] | None = None
    ) -> Self:
        """What is given wins over a variable, which wins over `defaults`, which win over the class's own.

        Only the variables of `names` are read. Kubernetes sets CLICKPRIOR_PORT to a URL, and that must not
        stop a program that listens on no port.
        """
        own_defaults = {name: field.default for name, field in cls.model_fields.items()}
        variables = {name: value for name, value in EnvSettingsSource(cls)().items() if name in names}
        values = {**own_defaults, **(defaults or {}), **variables, **given}
        try:
            return cls(**values)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            name = str(error["loc"][0])
            source = name if name in given else variable_name(name)
            raise SettingError(name, error["msg"], source) from None

    def export(self) -> None:
        """Set every variable, so that `Settings()` gives these settings in the workers that this process starts."""
        for name, value in self:
            os.environ[variable_name(name)] = "" if value is None else str(value)


def variable_name(setting: str) -> str:
    return PREFIX + setting.upper()
