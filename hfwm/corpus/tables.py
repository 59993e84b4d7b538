"""Parsers of JSON, JSON Lines, plain lines and Parquet. Each goes on after a bad row."""

import io
import json
from collections.abc import Callable, Iterator
from io import BufferedReader
from itertools import chain, islice

from pyarrow.parquet import ParquetFile

from hfwm.corpus.rows import Cells, Columns, MissingColumnError, NoTableError
from hfwm.corpus.text import line_fault, read_lines
from hfwm.errors import require
from hfwm.limits import MAX_ROW_LENGTH
from hfwm.secrecy import Json

# A parser raises ValueError if the file as a whole cannot be read.
Parser = Callable[[BufferedReader, Columns], Iterator[Cells]]
HEAD_LINES = 100  # The columns are looked for in this many lines.
JSON_TOO_LONG = f"A JSON file may have {MAX_ROW_LENGTH:,} characters at most. Use JSON Lines."


def parse_json_lines(file: BufferedReader, columns: Columns) -> Iterator[Cells]:
    """Yield the wanted fields of the JSON object on each line."""
    return _fields(
        (_json_object(*line) for line in read_lines(file) if not line[1].isspace()), columns
    )


def parse_json(file: BufferedReader, columns: Columns) -> Iterator[Cells]:
    """As `parse_json_lines`, for a file that may also be one array of rows, or one object."""
    lines = (line for line in read_lines(file) if not line[1].isspace())
    head = list(islice(lines, 2))
    is_array = bool(head) and head[0][1].lstrip().startswith("[")
    if not head or (
        len(head) == 2
        and not is_array
        and any(isinstance(_json_object(*line), dict) for line in head)
    ):
        return _fields((_json_object(*line) for line in chain(head, lines)), columns)
    whole = io.StringIO()
    for _, line in chain(head, lines):
        require(whole.write(line) and whole.tell() <= MAX_ROW_LENGTH, JSON_TOO_LONG)
    try:
        value = json.loads(whole.getvalue(), strict=False)
    except (ValueError, RecursionError):
        raise MissingColumnError("not JSON or JSON Lines, or cut short.") from None
    items = value if isinstance(value, list) else [value]
    rows: list[Json] = [
        {columns.texts[0][0]: item} if isinstance(item, str) else item for item in items
    ]
    head_rows = (row for row in rows[:HEAD_LINES] if isinstance(row, dict))
    if not is_array and not columns.are_among(
        {k for row in head_rows for k in row if not isinstance(row[k], dict)}
    ):
        raise NoTableError("one JSON value, without that column.")
    return _fields(
        (r if isinstance(r, dict) else ValueError("not a JSON object") for r in rows), columns
    )


def _fields(objects: Iterator[dict[str, Json] | ValueError], columns: Columns) -> Iterator[Cells]:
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


def parse_plain_lines(file: BufferedReader, columns: Columns) -> Iterator[Cells]:
    """Yield each line that is not blank as a text with no id."""
    for number, line in read_lines(file):
        if fault := line_fault(line):
            yield ValueError(f"line {number}: {fault}")
        elif text := line.strip():
            yield [None, text]


def parse_parquet(file: BufferedReader, columns: Columns) -> Iterator[Cells]:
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
