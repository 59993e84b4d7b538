"""Parsers of JSON Lines, plain lines and Parquet. Each streams, and goes on after a bad row."""

import json
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import IO

from pyarrow.parquet import ParquetFile

from hfwm.corpus.rows import Cells, Columns, MissingColumnError
from hfwm.corpus.text import line_fault, read_lines
from hfwm.secrecy import Json

# A parser raises ValueError if the file as a whole cannot be read.
Parser = Callable[[IO[bytes], Columns], Iterator[Cells]]
HEAD_LINES = 100  # The columns are looked for in this many lines.


def parse_json_lines(file: IO[bytes], columns: Columns) -> Iterator[Cells]:
    """Yield the wanted fields of the JSON object on each line."""
    objects = (_json_object(*line) for line in read_lines(file) if not line[1].isspace())
    head: list[dict[str, Json] | ValueError] = []
    fields: dict[str, Json] = {}
    for item in islice(objects, HEAD_LINES):
        head.append(item)
        if isinstance(item, dict):
            fields |= item
            if columns.are_among(fields):
                break
    if head and not fields:
        raise MissingColumnError(f"not JSON Lines, with one object on each line ({head[0]}).")
    names = columns.find(fields) if head else []
    for item in chain(head, objects):
        yield item if isinstance(item, ValueError) else [item.get(name) for name in names]


def parse_plain_lines(file: IO[bytes], columns: Columns) -> Iterator[Cells]:
    """Yield each line that is not blank as a text with no id."""
    for number, line in read_lines(file):
        if fault := line_fault(line):
            yield ValueError(f"line {number}: {fault}")
        elif text := line.strip():
            yield [None, text]


def parse_parquet(file: IO[bytes], columns: Columns) -> Iterator[Cells]:
    """Yield the wanted columns of each row."""
    # By default a whole row group is held in memory, and one group can be the whole file.
    table = ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    names = columns.find(table.schema_arrow.names)
    for batch in table.iter_batches(128, columns=list(set(names)), use_threads=False):
        for item in batch.to_pylist():
            yield [item.get(name) for name in names]


def _json_object(number: int, line: str) -> dict[str, Json] | ValueError:
    if number == 1 and "".join(line[:20].split())[:2] in ("[", "[{"):
        raise MissingColumnError("not JSON Lines, with one object on each line, but an array.")
    if not (fault := line_fault(line)):
        try:
            # Files that were joined end to end have byte-order marks inside.
            if isinstance(value := json.loads(line.lstrip("\ufeff"), strict=False), dict):
                return value
            fault = "not a JSON object"
        except json.JSONDecodeError as error:
            fault = f"bad JSON at character {error.pos + 1}: {error.msg}"
        except (ValueError, RecursionError) as error:
            fault = str(error)
    return ValueError(f"line {number}: {fault}")
