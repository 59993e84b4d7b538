"""Keeps a key that was typed in the wrong place out of errors, files and requests to the Hub."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from typer import Context
from typer.core import TyperGroup

from hfwm.secrecy import hide_keys, holds_key

# Only these options have a use for a number as long as a key.
_LONG_NUMBER_OPTION = re.compile(r"--(?:seed|limit)[= ]-?[0-9]+")
# What comes before the value in --name=VALUE, -xVALUE and NAME=VALUE.
_BEFORE_VALUE = re.compile(r"^(?:--[\w-]+=|-[a-z]|-+)?(?:\w+=)?")


class DiscreetGroup(TyperGroup):
    """Hides keys in usage errors, which Typer prints by itself and which quote the argument."""

    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:  # type: ignore[override]
        """Parse the options before the subcommand."""
        with _hiding_keys():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Context) -> object:  # type: ignore[override]
        """Parse the subcommand's arguments, and run it."""
        with _hiding_keys():
            return super().invoke(ctx)


def refuse_key_arguments(arguments: list[str]) -> None:
    """Raise ValueError if an argument is a key, or the text of a file that holds one."""
    for index, argument in enumerate(arguments):
        with_option = " ".join(arguments[index - 1 : index + 1])
        if any(map(_LONG_NUMBER_OPTION.fullmatch, (argument, with_option))):
            continue
        value = _BEFORE_VALUE.sub("", argument)
        if (holds_key(argument) or holds_key(value)) and not os.path.lexists(value):
            raise ValueError(
                f"Argument {index + 1} looks like a key or a watermark file's text, so it is not "
                "shown. The command takes a key only from a watermark file: -w FILE."
            )


@contextmanager
def _hiding_keys() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Typer keeps the class of its usage errors private.
        if hasattr(error, "format_message") and hasattr(error, "message"):
            error.message = hide_keys(error.message)
        raise
