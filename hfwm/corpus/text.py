"""Reads a table's text line by line."""

import io
from collections.abc import Iterator
from io import BufferedReader

from hfwm.files.encoding import encoding_of
from hfwm.limits import MAX_ROW_LENGTH, ROW_TOO_LONG

# A line's number, counted from 1, and the line with its end.
Line = tuple[int, str]
SAMPLE_BYTES = 2**18  # The encoding is told from so many.


def read_lines(file: BufferedReader) -> Iterator[Line]:
    """Yield every line, in bounded memory. Ask `line_fault` about each before you use it.

    Raises:
        ValueError: If the file as a whole is no text.
    """
    encoding = encoding_of(_sample(file)).replace("utf-8", "utf-8-sig")
    text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="")
    try:
        for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_LENGTH + 1), ""), 1):
            skipped = line if len(line) > MAX_ROW_LENGTH else ""
            while skipped and skipped[-1] not in "\r\n":
                skipped = text.readline(2**20)
            yield number, line
    finally:
        # Left attached, the wrapper would close the caller's file.
        if not file.closed:
            text.detach()


def line_fault(line: str) -> str | None:
    """Say why text from `read_lines` is unusable: it was cut at the limit, or is damaged."""
    if len(line) > MAX_ROW_LENGTH:
        return ROW_TOO_LONG
    try:
        if not line.isascii():
            line.encode()
    except UnicodeEncodeError:
        return "not in the encoding of the first lines. Save the file as UTF-8."
    return None


def _sample(file: BufferedReader) -> bytes:
    """The first bytes, cut between two characters if there may be more."""
    sample = file.peek(SAMPLE_BYTES)
    is_whole, (first_line, _, rest) = len(sample) < io.DEFAULT_BUFFER_SIZE, sample.partition(b"\n")
    if b"\0" in first_line + rest[:1]:  # UTF-16 or UTF-32
        return sample if is_whole else sample[: len(sample) // 4 * 4]
    if b"\0" in rest:  # UTF-8 with a stray NUL, or with bad rows in another encoding
        return b""
    return sample if is_whole else sample.rpartition(b"\n")[0]
