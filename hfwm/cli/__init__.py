"""The `hfwm` command, with one module for each subcommand.

A subcommand imports torch and `hfwm.corpus` only when it runs, so that `--help` is instant.
"""

import atexit
import gc
import os
import sys
import warnings
from typing import Annotated

from typer import Exit, Option, Typer

from hfwm.cli import centroids, demo, detect, evaluate, generate, keygen, microscope, serve, verify
from hfwm.cli.arguments import DiscreetGroup, refuse_key_arguments
from hfwm.cli.streams import report_error
from hfwm.secrecy import hide_keys
from hfwm.version import __version__

app = Typer(
    cls=DiscreetGroup,
    no_args_is_help=True,
    add_completion=False,
    # Typer's tracebacks print local variables, and so would print keys.
    pretty_exceptions_enable=False,
)
for command in (demo.demo, keygen.keygen, generate.generate, detect.detect, evaluate.evaluate):
    app.command()(command)
app.command()(serve.serve)
app.command()(verify.verify)
app.command()(verify.signing_key)
app.command()(microscope.microscope)
app.add_typer(centroids.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"hfwm {__version__}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Watermark text from transformers models, and detect the mark."""


def _skip_last_collection() -> None:
    # Triton would report every object that was not collected as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    """Run the command. Any error becomes one line on standard error, and the exit code 2."""
    # Collecting garbage among torch's and transformers' objects slows both the start and the exit.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    warnings.formatwarning = lambda message, *_, **__: hide_keys(f"hfwm: warning: {message}\n")
    try:
        refuse_key_arguments(sys.argv[1:])
        app(prog_name="hfwm")
    except Exception as error:
        report_error(error)
        sys.exit(2)
