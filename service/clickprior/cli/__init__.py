"""The commands, grouped by job: the only layer that prints.

`options` turns settings into options, and `console` draws progress and tables. A command imports what it needs when
it runs, so that `--help` is quick.

May import: `counts`, `http`, `models`, `store`,
`clickprior_training.backfill`, `clickprior_training.compare`, `clickprior_training.demo`, `clickprior_training.fit`,
`clickprior_training.history`, `clickprior_training.init`, `clickprior_training.migrate`,
`clickprior_training.evaluate`, `clickprior_training.appraisal`,
`clickprior_training.predict`, `clickprior_training.prepare`,
`clickprior_training.retrain`, `clickprior_training.train`, `rich`, `typer`.
"""

import gc
import signal
import sys

import typer

from clickprior.cli import evaluating, history, models, serving, starting, training
from clickprior.errors import ClickpriorError, as_os_errors

app = typer.Typer(
    help="Online click-through-rate scoring. Try `clickprior demo`, or `clickprior init` on your own log.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    serving.demo,
    starting.init,
    training.train,
    evaluating.evaluate,
    evaluating.predict,
    evaluating.compare,
    history.backfill,
    history.erase,
    history.migrate,
    serving.serve,
    training.retrain,
    starting.simulate,
    serving.prepare,
):
    app.command()(command)
app.add_typer(models.app, name="models")
app.add_typer(history.app, name="history")


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that scratch folders are removed
    gc.set_threshold(200_000)  # batches of small objects would have it walk everything again and again
    try:
        with as_os_errors():
            app()
    except ClickpriorError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename or ''}{': ' if error.filename else ''}{error.strerror or error}")
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "onnx", "onnxscript", "sklearn", "jinja2"):
            raise
        sys.exit('Error: this command needs the `train` extra. In the project\'s folder, run: pip install ".[train]"')
