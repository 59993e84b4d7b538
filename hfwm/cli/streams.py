"""Writes to the user's terminal."""

import io
import sys
from typing import Literal, cast

from rich.console import Console

from hfwm.secrecy import hide_keys
from hfwm.views.formats import printable

_ColorSystem = Literal["auto", "standard", "256", "truecolor", "windows"] | None


def console(color_system: str | None = "auto", file: io.StringIO | None = None) -> Console:
    """Make a console that prints text as it is, to standard output or to `file`."""
    return Console(
        file=file,
        color_system=cast(_ColorSystem, color_system),
        force_terminal=bool(color_system) if file else None,
        highlight=False,
        markup=False,
        emoji=False,
        soft_wrap=True,
    )


def report(message: str) -> None:
    """Print a line on standard error."""
    print(printable(f"hfwm: {message}"), file=sys.stderr)


def report_error(error: Exception) -> None:
    """Print an exception as a line. It may be a library's, which quotes whatever it was given."""
    message = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    report(f"error: {hide_keys(message)}")
