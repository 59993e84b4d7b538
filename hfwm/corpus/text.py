"""Turns bytes into text, whole or line by line. No other module knows an input's encoding."""

import io
from collections.abc import Iterator
from typing import IO

from hfwm.limits import MAX_LENGTH, MAX_ROW_LENGTH, ROW_TOO_LONG, TOO_LONG

NOT_TEXT = "not UTF-8 text: it is UTF-16 or a binary format. Save it as UTF-8."
# A line's number, counted from 1, and the line with its end.
Line = tuple[int, str]


def read_text(file: IO[bytes]) -> str:
    """Read a file exactly as it was saved, so that offsets and SHA-256 refer to the file.

    Raises:
        ValueError: If it is not UTF-8, or is past the size limit.
    """
    max_bytes = 4 * MAX_LENGTH
    data = file.read(max_bytes + 1)
    if b"\0" in data:
        raise ValueError(NOT_TEXT)
    try:
        if len(data) <= max_bytes and len(text := data.decode()) <= MAX_LENGTH:
            return text
    except UnicodeDecodeError as error:
        raise ValueError(f"not UTF-8 text, at byte {error.start}. Save it as UTF-8.") from None
    raise ValueError(TOO_LONG)


def read_lines(file: IO[bytes]) -> Iterator[Line]:
    """Yield every line, in bounded memory. Ask `line_fault` about each before you use it.

    Raises:
        ValueError: If the file as a whole is not UTF-8.
    """
    text = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="")
    try:
        for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_LENGTH + 1), ""), 1):
            if number == 1 and "\0" in line[:8]:
                raise ValueError(NOT_TEXT)
            skipped = line if len(line) > MAX_ROW_LENGTH else ""
            while skipped and skipped[-1] not in "\r\n":
                skipped = text.readline(2**20)
            yield number, line
    finally:
        # Left attached, the wrapper would close the caller's file.
        if not file.closed:
            text.detach()


def line_fault(line: str) -> str | None:
    """Say why text from `read_lines` is unusable: it was cut at the limit, or is not UTF-8."""
    if len(line) > MAX_ROW_LENGTH:
        return ROW_TOO_LONG
    try:
        if not line.isascii():
            line.encode()
    except UnicodeEncodeError:
        return "not UTF-8 text. Save the file as UTF-8."
    return None
