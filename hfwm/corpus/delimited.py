"""Reads CSV as spreadsheets save it: any common separator, titles and empty rows."""

import csv
from collections import deque
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from typing import IO, Any

from hfwm.corpus.columns import Columns
from hfwm.corpus.formats import PLACE, Csv
from hfwm.corpus.header import find_header
from hfwm.corpus.tables import HEAD, Table, checked, numbered_lines
from hfwm.limits import MAX_ROW_LENGTH, MAX_ROW_LINES, TOO_LONG

HEAD_LENGTH = 1_000_000  # the characters in which the header is looked for
Lines = Iterator[tuple[int, str]]


def delimited(file: IO[bytes], columns: Columns) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_LENGTH))
    lines = dropwhile(lambda line: line[1].isspace(), numbered_lines(file))
    head = list(_head(lines))
    header, dialect, end = find_header([line[:HEAD_LENGTH] for _, line in head], columns)
    if not header:
        return
    places = [header.index(name) if name in header else None for name in columns.among(header)]
    needed = max(filter(None, places), default=0) + 1
    is_our_output = header[: len(PLACE)] == list(PLACE)
    for number, cells in _cells(chain(head[end:], lines), dialect):
        if isinstance(cells, str):
            yield f"line {number}: {cells}"
        elif not any(map(str.strip, cells)):
            continue
        elif len(cells) < needed or any(map(str.strip, cells[len(header) :])):
            yield f"line {number}: {len(cells)} cells, where the header has {len(header)}"
        else:
            values = Csv.decode(cells) if is_our_output else cells
            id_, *texts = (None if place is None else values[place] for place in places)
            yield [id_ or None, *texts]


def _head(lines: Lines) -> Lines:
    length = 0
    for line in islice(lines, HEAD):
        yield line
        if (length := length + len(line[1])) > HEAD_LENGTH:
            return


def _cells(lines: Lines, dialect: dict[str, Any]) -> Iterator[tuple[int, list[str] | str]]:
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
