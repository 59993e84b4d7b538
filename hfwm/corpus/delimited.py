"""Reads CSV as spreadsheets save it: any common separator, titles and empty rows."""

import csv
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Any

from hfwm.corpus.columns import Columns, MissingColumnError
from hfwm.corpus.tables import HEAD, Table, checked, numbered_lines
from hfwm.limits import MAX_ROW_LENGTH, MAX_ROW_LINES, TOO_LONG

Dialect = dict[str, Any]


def delimited(file: IO[bytes], columns: Columns) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_LENGTH))
    lines = numbered_lines(file)
    dialect, header = _header(lines, columns)
    if not header:
        return
    places = [header.index(name) if name in header else None for name in columns.among(header)]
    needed = max(filter(None, places), default=0) + 1
    for number, cells in _cells(lines, dialect):
        if isinstance(cells, str):
            yield f"line {number}: {cells}"
        elif not any(map(str.strip, cells)):
            continue
        elif len(cells) < needed or any(map(str.strip, cells[len(header) :])):
            yield f"line {number}: {len(cells)} cells, where the header has {len(header)}"
        else:
            yield [None if place is None else cells[place] for place in places]


def _header(lines: Iterator[tuple[int, str]], columns: Columns) -> tuple[Dialect, list[str]]:
    """The first line that names the columns, and how its cells are separated."""
    widest: dict[str, list[str]] = {separator: [] for separator in ",;\t|"}
    for _, line in islice(lines, HEAD):
        for separator in widest:
            cells = next(csv.reader([line[:1_000_000]], delimiter=separator, skipinitialspace=True))
            filled = list(filter(str.strip, cells))
            # A header is wider than a title above it. A row of data that says "text" is not.
            if len(filled) > len(widest[separator]) or len(cells) == 1 == len(widest[separator]):
                with suppress(MissingColumnError):
                    columns.among(cells)
                    # A lone column has no separator, and its commas may go unquoted.
                    delimiter = separator if len(cells) > 1 else "\x1f"
                    spaced = delimiter + " " in line
                    return {"delimiter": delimiter, "skipinitialspace": spaced}, cells
            widest[separator] = max(widest[separator], filled, key=len)
        if line.count('"') % 2:
            break  # a text of several lines has begun, and may hold a table of its own
    # The caller's search of these fails too, and its message lists them.
    return {}, max(widest.values(), key=len)


def _cells(
    lines: Iterator[tuple[int, str]], dialect: Dialect
) -> Iterator[tuple[int, list[str] | str]]:
    """Each row's first line, and its cells or its fault."""
    taken: list[tuple[int, str]] = []
    again: deque[tuple[int, str]] = deque()
    read_twice = length = 0

    def next_line() -> tuple[int, str] | None:
        return again.popleft() if again else next(lines, None)

    def feed() -> Iterator[str]:
        nonlocal length
        while line := next_line():
            taken.append(line)
            if (length := length + len(line[1])) > MAX_ROW_LENGTH or len(taken) > MAX_ROW_LINES:
                raise OverflowError
            yield line[1]

    while True:
        try:
            for cells in csv.reader(feed(), strict=True, **dialect):
                try:
                    checked("".join(cells))
                    yield taken[0][0], cells
                except ValueError as error:
                    yield taken[0][0], str(error)
                taken, length = [], 0
            return
        except OverflowError:
            (last, text), problem = taken[-1], TOO_LONG
            # The rest of the cell must not pass for rows. A line that was cut is taken to end it.
            quotes = sum(own.count('"') for _, own in taken) if len(text) <= MAX_ROW_LENGTH else 0
            while quotes % 2 and (line := next_line()):
                last, quotes = line[0], quotes + line[1].count('"')
        except csv.Error as error:
            last, problem = taken[-1][0], f"a stray quote ({error})."
            # An open quote swallows the rows after it. One more try for them keeps the work linear.
            if taken[0][0] > read_twice:
                again.extendleft(reversed(taken[1:]))
                read_twice, last = last - 1, taken[0][0]
        first = taken[0][0]
        yield first, problem + (f" The row ends on line {last}." if last > first else "")
        taken, length = [], 0
