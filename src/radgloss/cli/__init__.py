"""The `radgloss` command. Each command imports what it needs when it runs, so that --help is instant."""

import logging
import os
import signal
import sys

import typer

from radgloss import __version__
from radgloss.cli import blending, correcting, curating, describing, finding, preparing, scoring, training
from radgloss.errors import RadglossError
from radgloss.progress import log

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for commands in (describing, finding, curating, correcting, training, blending, preparing, scoring):
    app.add_typer(commands.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"radgloss {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    """What each radiology image is, with UMLS concepts, a caption, similar cases and heat maps. Not for diagnosis."""


class _Notice(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        from radgloss.reports.text import printable

        return printable(record.getMessage())


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Notice())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # The commands' own threads fill the cores; NumPy's would only spin against them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that unfinished files are removed
    try:
        try:
            app(prog_name="radgloss")
        finally:
            sys.stdout.flush()
    except RadglossError as error:
        log.error("Error: %s", error)
        sys.exit(error.exit_code)
    except OSError as error:
        log.error("Error: %s%s", f"{error.filename}: " if error.filename else "", error.strerror or error)
        sys.exit(1)
