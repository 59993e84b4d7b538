"""Readers of JSON Lines, plain lines and Parquet. Each streams, and goes on after a bad row."""

import io
import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

from hfwm.corpus.columns import Columns, MissingColumnError
from hfwm.limits import MAX_ROW_LENGTH, TOO_LONG

# For each row, its id and its texts, or else what is wrong with it.
Table = Iterator[list[Any] | str]
NOT_TEXT = "not UTF-8 text: it is UTF-16 or a binary format. Save it as UTF-8."
HEAD = 100  # the rows in which the columns are looked for


def json_lines(file: IO[bytes], columns: Columns) -> Table:
    records = (_record(number, line) for number, line in numbered_lines(file) if not line.isspace())
    head, keys = [], dict[str, Any]()
    for record in islice(records, HEAD):
        head.append(record)
        if isinstance(record, dict):
            keys |= record
            if columns.are_among(keys):
                break
    if head and not keys:
        raise MissingColumnError(f"not JSON Lines, with one object on each line ({head[0]}).")
    names = columns.among(keys) if head else []
    for record in chain(head, records):
        yield record if isinstance(record, str) else [record.get(name) for name in names]


def _record(number: int, line: str) -> dict[str, Any] | str:
    if number == 1 and "".join(line[:20].split())[:2] in ("[", "[{"):
        raise MissingColumnError("not JSON Lines, with one object on each line, but an array.")
    try:
        # Files that were joined end to end have byte-order marks inside.
        record = json.loads(checked(line).lstrip("\ufeff"), strict=False)
    except json.JSONDecodeError as error:
        return f"line {number}: bad JSON at character {error.pos + 1}: {error.msg}"
    except (ValueError, RecursionError) as error:
        return f"line {number}: {error}"
    return record if isinstance(record, dict) else f"line {number}: not a JSON object"


def plain_lines(file: IO[bytes], columns: Columns) -> Table:
    for number, line in numbered_lines(file):
        try:
            if not line.isspace():
                yield [None, checked(line).strip()]
        except ValueError as error:
            yield f"line {number}: {error}"


def parquet(file: IO[bytes], columns: Columns) -> Table:
    from pyarrow.parquet import ParquetFile

    # By default a whole row group is held in memory, and one group can be the whole file.
    table = ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    names = columns.among(table.schema_arrow.names)
    for batch in table.iter_batches(128, columns=list(set(names)), use_threads=False):
        for record in batch.to_pylist():
            yield [record.get(name) for name in names]


def numbered_lines(file: IO[bytes]) -> Iterator[tuple[int, str]]:
    """Numbered lines with their ends. One that is too long is cut, for `checked` to refuse."""
    text = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="")
    try:
        for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_LENGTH + 1), ""), 1):
            if number == 1 and "\0" in line[:8]:
                raise ValueError(NOT_TEXT)
            rest = line if len(line) > MAX_ROW_LENGTH else ""
            while rest and rest[-1] not in "\r\n":
                rest = text.readline(2**20)
            yield number, line
    finally:
        if not file.closed:
            text.detach()


def checked(line: str) -> str:
    if len(line) > MAX_ROW_LENGTH:
        raise ValueError(TOO_LONG)
    try:
        if not line.isascii():
            line.encode()
    except UnicodeEncodeError:
        raise ValueError("not UTF-8 text. Save the file as UTF-8.") from None
    return line
