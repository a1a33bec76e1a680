"""The command: the only layer that prints. Commands import what they need, so that `--help` is quick."""

import signal
import sys

import typer

from clickprior.cli import learning, models, serving
from clickprior.errors import ClickpriorError

app = typer.Typer(
    help="Online click-through-rate scoring. Try `clickprior demo`, or `clickprior init` on your own log.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    serving.demo,
    learning.init,
    learning.train,
    learning.predict,
    learning.compare,
    learning.backfill,
    serving.serve,
    learning.retrain,
    learning.simulate,
    serving.prepare,
):
    app.command()(command)
app.add_typer(models.app, name="models")


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that scratch folders are removed
    try:
        app()
    except ClickpriorError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename or ''}{': ' if error.filename else ''}{error.strerror or error}")
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "onnx", "sklearn", "jinja2"):
            raise
        sys.exit('Error: this command needs the `train` extra. In the project\'s folder, run: pip install ".[train]"')
