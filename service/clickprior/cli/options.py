"""How settings become options, and the arguments that several commands take."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from clickprior.settings import COMMON, SettingError, Settings, variable_name

Command = Callable[..., None]
ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="The log's TOML config; `init` writes one.")]


def with_settings(
    *more: str, unused: Collection[str] = (), defaults: Mapping[str, object] | None = None
) -> Callable[[Command], Command]:
    """Give a command an option for each common setting and each of `more`. It receives them as `settings`.

    Scripts give every command the same common options, so one that is `unused` is taken, but not offered.
    """
    names = [name for name in (*COMMON, *more) if name not in unused]
    options = [*(_option(name, defaults or {}) for name in names), *map(_hidden_option, unused)]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            for name in unused:
                if arguments.pop(name) is not None:
                    say_unused(_flag(name))
            given = {name: arguments.pop(name) for name in names}
            command(settings=_validated(given), **arguments)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "settings"]
        parameters = [*own, *options]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def changes_models(command: Command) -> Command:
    """The command runs only in the namespace that owns the model store. This goes below `with_settings`."""

    @functools.wraps(command)
    def run(settings: Settings, **arguments: Any) -> None:
        from clickprior.models.ownership import claim

        claim(settings)
        command(settings=settings, **arguments)

    return run


def _option(name: str, defaults: Mapping[str, object]) -> inspect.Parameter:
    field = Settings.model_fields[name]
    lowest = next((bound.ge for bound in field.metadata if hasattr(bound, "ge")), None)
    highest = next((bound.le for bound in field.metadata if hasattr(bound, "le")), None)
    option = typer.Option(_flag(name), envvar=variable_name(name), help=field.description, min=lowest, max=highest)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=defaults.get(name, field.default),
        annotation=Annotated[field.annotation, option],
    )


def _hidden_option(name: str) -> inspect.Parameter:
    annotation = Annotated[str | None, typer.Option(_flag(name), hidden=True)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def say_unused(flag: str) -> None:
    typer.echo(f"This command has no use for {flag}.", err=True)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _validated(given: Mapping[str, object]) -> Settings:
    try:
        return Settings.read(given.keys(), given)
    except SettingError as error:
        hint = f"{_flag(error.name)} or {variable_name(error.name)}"
        raise typer.BadParameter(f"{error.problem}.", param_hint=hint) from None
