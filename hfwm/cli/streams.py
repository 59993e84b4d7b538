"""Reading the user's text, and writing to their terminal."""

import sys
from pathlib import Path

from rich.console import Console

from hfwm.limits import MAX_LENGTH, TOO_LONG
from hfwm.results.terminal import printable

STDIN = Path("-")
MAX_BYTES = 4 * MAX_LENGTH


def console() -> Console:
    return Console(highlight=False, markup=False, emoji=False, soft_wrap=True)


def complain(error: Exception, about: object = None) -> None:
    message = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.strerror:
        about, message = error.filename or about, error.strerror
    print(printable(f"hfwm: error: {f'{about}: ' if about else ''}{message}"), file=sys.stderr)


def read_text(path: Path) -> str:
    """The text exactly as saved, so that offsets and SHA-256 refer to the file."""
    if path == STDIN:
        data = sys.stdin.buffer.read(MAX_BYTES + 1)
    else:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(TOO_LONG)
    if b"\0" in data:
        raise ValueError("not UTF-8 text: it is UTF-16 or a binary format. Save it as UTF-8.")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise ValueError(f"not UTF-8 text, at byte {error.start}. Save it as UTF-8.") from None
