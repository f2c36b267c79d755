"""The `foresift` command."""

from __future__ import annotations

import logging
import os
import sys
import warnings
from collections.abc import Callable

import typer

from foresift import __version__
from foresift.app.commands import demo, export, judging, label, run, search, serve, solve, training
from foresift.app.options import with_device
from foresift.errors import ForesiftError, UsageError
from foresift.processes import ONE_THREAD

COMMANDS: dict[str, Callable[..., None]] = {
    "train": training.train,
    "run": run.run,
    "label": label.label,
    "eval": judging.evaluate,
    "export": export.export,
    "search": search.search,
    "init": training.init,
    "tune": training.tune,
    "info": judging.info,
    "review": judging.review,
    "serve": serve.serve,
    "solve": solve.solve,
    "demo": demo.demo,
}
_COMPUTE_VIEWS = ("demo", "label", "train", "tune", "eval", "run", "search", "review", "serve")

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"foresift {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    """Sort photos, video, sound and rows of numbers into concepts that you name.

    Start with a folder of photos. No labels are needed:

    \b
    foresift train --concepts animal,person,empty --unlabelled photos/ -o m.sift
    foresift run m.sift photos/ -o verdicts.jsonl --sort-into sorted/
    """


for _name, _command in COMMANDS.items():
    app.command(_name)(with_device(_command) if _name in _COMPUTE_VIEWS else _command)


class _ToStandardError(logging.Handler):
    """Looks up standard error at each record, because a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(f"{prefix}{record.getMessage()}", file=sys.stderr)


def main() -> None:
    """Run the command line, and turn expected errors into a message and an exit status."""
    os.environ.update(
        ONE_THREAD
    )  # Before NumPy loads. Items run in parallel, so BLAS's threads would only spin.
    logger = logging.getLogger("foresift")
    logger.setLevel(logging.INFO)
    logger.addHandler(_ToStandardError())
    logger.propagate = False
    warnings.filterwarnings("ignore", module=r"PIL\.")  # They concern single files, which get verdicts.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(prog_name="foresift")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ForesiftError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except MemoryError:
        sys.exit("error: out of memory. docs/limits.md says what each step needs.")
