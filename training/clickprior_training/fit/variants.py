"""The configs that `--vary` asks for."""

import itertools
import tomllib
from collections.abc import Sequence
from typing import Any, get_args

from clickprior.errors import InputError
from clickprior_training.config import BackboneName, Config, ModelConfig, TrainingConfig


def variants(config: Config, vary: Sequence[str], cross: bool) -> dict[str, Config]:
    """The config itself, then each change that differs from it."""
    axes = []
    for text in vary or [f"name={','.join(get_args(BackboneName))}"]:
        key, _, values = text.removeprefix("model.").removeprefix("training.").partition("=")
        if not values or key not in {*ModelConfig.model_fields, *TrainingConfig.model_fields}:
            known = ", ".join([*ModelConfig.model_fields, *TrainingConfig.model_fields])
            raise InputError(f"--vary {text}: write KEY=VALUE,VALUE, where KEY is one of {known}.")
        axes.append([(key, value.strip()) for value in values.split(",")])
    found = {f"as configured ({config.model.name})": config}
    for changes in itertools.product(*axes) if cross else ([change] for axis in axes for change in axis):
        sections: dict[str, dict[str, Any]] = {"model": {}, "training": {}}
        for key, value in changes:
            sections["model" if key in ModelConfig.model_fields else "training"][key] = _value(key, value)
        if (variant := config.changed(sections)) not in found.values():
            found[" ".join(f"{key}={value}" for key, value in changes)] = variant
    return found


def _value(key: str, text: str) -> Any:
    if key in ("counts", "hidden"):
        return [_value("", part) for part in text.split("+") if part != "none"]
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
