"""The parser of CSV as spreadsheets save it: any common separator, titles and empty rows.

The standard library splits the cells. Finding the header and going on after a stray quote are
done here, because DuckDB and pyarrow lose the rows after an open quote, or misread them in
silence.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from io import BufferedReader
from itertools import chain, dropwhile, islice
from typing import NamedTuple

from hfwm.corpus.formats import PLACE_COLUMNS, Csv
from hfwm.corpus.rows import Cells, Columns, MissingColumnError
from hfwm.corpus.tables import HEAD_LINES
from hfwm.corpus.text import Line, line_fault, read_lines
from hfwm.files.reading import read_sheets
from hfwm.limits import MAX_FILE_BYTES, MAX_ROW_LENGTH, MAX_ROW_LINES, ROW_TOO_LONG

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"  # For a lone column, whose commas may go unquoted.
HEAD_LENGTH = 1_000_000  # The header is looked for in this many characters.


class _Header(NamedTuple):
    """A row near the top of a file, as one separator splits it."""

    names: list[str]
    separator: str = NO_SEPARATOR
    has_spaces: bool = False  # Whether a space follows the separator, as when people type.
    end: int = 0  # The index of the line after it.

    @property
    def filled(self) -> list[str]:
        """The names that are not blank."""
        return list(filter(str.strip, self.names))


def parse_delimited(file: BufferedReader, columns: Columns) -> Iterator[Cells]:
    """Yield the wanted cells of each row below the header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_LENGTH))
    header, lines = _read_header(read_lines(file), columns)
    if not (names := header.names):
        return
    indices = [names.index(name) if name in names else None for name in columns.find(names)]
    n_needed = max(filter(None, indices), default=0) + 1
    is_our_output = names[: len(PLACE_COLUMNS)] == list(PLACE_COLUMNS)
    for number, cells in _split_rows(lines, header):
        if isinstance(cells, str):
            yield ValueError(f"line {number}: {cells}")
        elif not any(map(str.strip, cells)):
            continue
        elif len(cells) < n_needed or any(map(str.strip, cells[len(names) :])):
            counts = f"{len(cells)} cells, where the header has {len(names)}"
            yield ValueError(f"line {number}: {counts}")
        else:
            values = Csv.decode(cells) if is_our_output else cells
            id_, *texts = (None if index is None else values[index] for index in indices)
            yield [id_ or None, *texts]


def parse_excel(file: BufferedReader, columns: Columns) -> Iterator[Cells]:
    """Yield the rows of each sheet, which is read as its CSV would be."""
    faults, n_tables = [], 0
    for number, rows in enumerate(read_sheets(file.read(MAX_FILE_BYTES + 1)), 1):
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        try:
            yield from parse_delimited(
                BufferedReader(io.BytesIO(text.getvalue().encode())), columns
            )
            n_tables += bool(rows)
        except MissingColumnError as error:
            faults.append(MissingColumnError(f"sheet {number}: {error}"))
    if faults and not n_tables:
        raise faults[0]
    yield from faults


def _read_header(lines: Iterator[Line], columns: Columns) -> tuple[_Header, Iterator[Line]]:
    """Return the header, and the lines below it."""
    head, length = [], 0
    for line in islice(dropwhile(lambda line: line[1].isspace(), lines), HEAD_LINES):
        head.append(line)
        if (length := length + len(line[1])) > HEAD_LENGTH:
            break
    header = _find_header([text[:HEAD_LENGTH] for _, text in head], columns)
    if head and header.end in (0, len(head)):
        # The search failed or ended on the last line, which it may have seen only a part of.
        number, text = head[-1]
        if len(text) > MAX_ROW_LENGTH:
            raise ValueError(f"line {number}: {ROW_TOO_LONG}")
        if len(text) > HEAD_LENGTH and len(head) in (1, header.end):
            raise MissingColumnError(f"no header within the limit of {HEAD_LENGTH:,} characters.")
    return header, chain(head[header.end :], lines)


def _find_header(lines: list[str], columns: Columns) -> _Header:
    """Find the first row that names the columns or, for the error to list, the widest row."""
    widest: dict[str, list[str]] = {separator: [] for separator in SEPARATORS}
    for start, line in enumerate(lines):
        splits = {separator: _split_at(lines, start, separator) for separator in SEPARATORS}
        may_be_data = any(len(splits[each].names) == len(widest[each]) > 1 for each in SEPARATORS)
        for separator, row in splits.items():
            # Split at its commas, a row of data may list "images, text, sound".
            if may_be_data and len(row.names) != len(_split_at(lines, row.end, separator).names):
                continue
            # pandas leaves its index column unnamed, and that tab must not pass for a space.
            if len(row.names) == 1 < len(splits["\t"].names):
                continue
            # A header is wider than a title above it. A row of data that says "text" is not.
            width, width_above = len(row.filled), len(widest[separator])
            if (width > width_above or width == 1 == width_above) and columns.are_among(row.names):
                if width == 1:
                    _refuse_second_header(lines[row.end :], columns)
                return row
            widest[separator] = max(widest[separator], row.filled, key=len)
        if line.count('"') % 2:
            break  # A text of several lines has begun, and it may quote another table.
    return _Header(max(widest.values(), key=len))


def _split_at(lines: list[str], start: int, separator: str) -> _Header:
    rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        names, end = next(rows, []), start + rows.line_num
    except csv.Error:
        names, end = lines[start].strip().split(separator), start + 1
    separator = separator if len(names) > 1 else NO_SEPARATOR
    unquoted = re.sub('"[^"]*"', '""', "".join(lines[start:end]))
    return _Header(names, separator, separator + " " in unquoted, end)


def _refuse_second_header(below: list[str], columns: Columns) -> None:
    """A line that says only "Text" may be the title of a wider table."""
    for start in range(len(below)):
        splits = [_split_at(below, start, separator).filled for separator in SEPARATORS]
        if any(len(names) > 1 and columns.are_among(names) for names in splits):
            raise ValueError(
                "two lines in a row could each be the header. Delete the first if it is a title, "
                "or quote the second if it is a text."
            )
        if all(splits):
            return


def _split_rows(lines: Iterator[Line], header: _Header) -> Iterator[tuple[int, list[str] | str]]:
    """Yield the number of each row's first line, with its cells or its fault."""
    row: list[Line] = []
    retried: deque[Line] = deque()
    retried_up_to = 0

    def next_line() -> Line | None:
        """Take a line that is to be read again, or else a new one."""
        return retried.popleft() if retried else next(lines, None)

    def feed() -> Iterable[str]:
        """Give `csv.reader` its lines, and keep those of the current row."""
        length = 0
        while line := next_line():
            length = len(line[1]) + (length if row else 0)
            row.append(line)
            if length > MAX_ROW_LENGTH or len(row) > MAX_ROW_LINES:
                raise OverflowError
            yield line[1]

    while True:
        try:
            for cells in csv.reader(
                feed(), delimiter=header.separator, skipinitialspace=header.has_spaces, strict=True
            ):
                yield row[0][0], line_fault("".join(cells)) or cells
                row.clear()
            return
        except OverflowError:
            first, (last, text), fault = row[0][0], row[-1], ROW_TOO_LONG
            # The rest of the cell must not pass for rows. A line that was cut is taken to end it.
            quotes = sum(part.count('"') for _, part in row) if len(text) <= MAX_ROW_LENGTH else 0
            while quotes % 2 and (line := next_line()):
                last, quotes = line[0], quotes + line[1].count('"')
        except csv.Error as error:
            first, last, fault = row[0][0], row[-1][0], f"a stray quote ({error})."
            # An open quote has swallowed the rows after it, so they are read again. Doing that
            # only once for each line keeps the time linear.
            if first > retried_up_to:
                retried.extendleft(reversed(row[1:]))
                retried_up_to, last = last - 1, first
        yield first, fault + (f" The row ends on line {last}." if last > first else "")
        row.clear()
