"""The `hfwm` command. Heavy imports stay inside the commands, so that `--help` is instant."""

import atexit
import gc
import os
import sys
import warnings

import typer

from hfwm.cli import demo, detect, evaluate, generate, keygen
from hfwm.cli.centroids import centroids
from hfwm.cli.microscope import microscope
from hfwm.cli.streams import complain

app = typer.Typer(
    help="Watermark text from transformers models, and detect the mark.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's tracebacks print local variables, and so would print keys.
    pretty_exceptions_enable=False,
)
for command in (demo.demo, keygen.keygen, generate.generate, detect.detect, evaluate.evaluate):
    app.command()(command)
app.command()(microscope)
app.add_typer(centroids)


def main() -> None:
    # Collecting garbage among torch's and transformers' objects slows both the start and the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    warnings.formatwarning = lambda message, *_, **__: f"hfwm: warning: {message}\n"
    try:
        app(prog_name="hfwm")
    except Exception as error:
        complain(error)
        sys.exit(2)
