"""Reads a file of any format that people send, within the limits on memory and time."""

import atexit
import hashlib
import io
import json
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO, NamedTuple, cast

from hfwm.errors import require
from hfwm.files.encoding import decode
from hfwm.files.formats import format_of_file
from hfwm.limits import FILE_TOO_COSTLY, MAX_LENGTH, MAX_PARSER_SECONDS, TOO_LONG
from hfwm.secrecy import Json

# A longer file is no single answer.
LONGEST_SOURCE = 100_000

# Children wait here for the next file, since starting one takes longer than most files do.
_idle: list[subprocess.Popen[bytes]] = []


class Origin(NamedTuple):
    """What a detector needs to know of the file that a text came from.

    Attributes:
        sha256: Of the file's bytes.
        source: The HTML, JSON or CSV as it was saved, which may be what a model wrote.
        n_unread: How many attachments or pages could not be read.
    """

    sha256: str
    source: str | None = None
    n_unread: int = 0


def read_document(data: bytes, name: str) -> tuple[str, Origin]:
    """Return the text of a file.

    Raises:
        ValueError: If the file is of a format that is not read, damaged, or past a limit.
    """
    kind, source, n_unread = format_of_file(data, name), None, 0
    if kind == "text":
        text = read_text(io.BytesIO(data))
    else:
        text, n_unread = cast(tuple[str, int], _ask_child(kind, data))
    require(len(text) <= MAX_LENGTH, TOO_LONG)
    if kind in ("HTML", "JSON", "CSV") and len(data) <= LONGEST_SOURCE:
        source = decode(data)
    return text, Origin(
        hashlib.sha256(data).hexdigest(), source if source != text else None, n_unread
    )


def read_text(file: IO[bytes]) -> str:
    """Return plain text exactly as it was saved. See `read_document`."""
    data = file.read(4 * MAX_LENGTH + 1)
    require(len(data) <= 4 * MAX_LENGTH and len(text := decode(data)) <= MAX_LENGTH, TOO_LONG)
    return text


def read_sheets(data: bytes) -> list[list[list[str]]]:
    """Return the rows of each sheet of an Excel file. See `read_document`."""
    require(format_of_file(data, "") == "Excel", "no Excel file, despite its name.")
    return cast(list[list[list[str]]], _ask_child("sheets", data))


def _ask_child(kind: str, data: bytes) -> Json:
    child = _take_child()
    requests, replies = cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)
    timer, line = threading.Timer(MAX_PARSER_SECONDS, child.kill), b""
    try:
        timer.start()
        with suppress(BrokenPipeError):
            pickle.dump((kind, data), requests)
            requests.flush()
            line = replies.readline()
    finally:
        timer.cancel()
        (_idle.append if line.endswith(b"\n") else _stop)(child)
    require(line.endswith(b"\n"), FILE_TOO_COSTLY)
    reply = json.loads(line)
    require("error" not in reply, reply.get("error"))
    return reply["result"]


def _take_child() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        while (child := _idle.pop()).poll() is not None:
            _stop(child)
        return child
    # With -P, the current folder, which may hold the files that were sent, is not imported from.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "hfwm.files.child"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )


def _stop(child: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), child:
        child.kill()


@atexit.register
def _stop_all() -> None:
    while _idle:
        _stop(_idle.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_all)  # two processes must not share one child's pipes
