"""Writing to the user's terminal."""

import sys
from typing import Any

from rich.console import Console

from hfwm.results.terminal import printable


def console(**settings: Any) -> Console:
    return Console(highlight=False, markup=False, emoji=False, soft_wrap=True, **settings)


def say(message: str) -> None:
    print(printable(f"hfwm: {message}"), file=sys.stderr)


def complain(error: Exception) -> None:
    message = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    say(f"error: {message}")
