"""Finds a CSV file's header below any titles, and the separator that it uses."""

import csv
import re
from typing import Any, NamedTuple

from hfwm.corpus.columns import Columns

SEPARATORS = ",;\t|"


class Header(NamedTuple):
    names: list[str]
    # For `csv.reader`.
    dialect: dict[str, Any]
    # The index of the line after it.
    end: int


def find_header(lines: list[str], columns: Columns) -> Header:
    """The first row that names the columns. Failing that the widest, for the error to list."""
    widest: dict[str, list[str]] = {separator: [] for separator in SEPARATORS}
    for start, line in enumerate(lines):
        readings = {separator: _first_row(lines, start, separator) for separator in SEPARATORS}
        fits_above = any(len(row.names) == len(widest[own]) > 1 for own, row in readings.items())
        for separator, row in readings.items():
            # Split at its commas, a row of data may list "images, text, sound".
            below = _first_row(lines, row.end, separator)
            if fits_above and len(row.names) != len(below.names):
                continue
            # pandas leaves its index column unnamed, and that tab must not pass for a space.
            if len(row.names) == 1 < len(readings["\t"].names):
                continue
            filled, above = _filled(row), len(widest[separator])
            # A header is wider than a title above it. A row of data that says "text" is not.
            if (len(filled) > above or len(filled) == 1 == above) and columns.are_among(row.names):
                if len(filled) == 1:
                    _refuse_a_title(lines[row.end :], columns)
                return row
            widest[separator] = max(widest[separator], filled, key=len)
        if line.count('"') % 2:
            break  # a text of several lines has begun, and may hold a table of its own
    return Header(max(widest.values(), key=len), {}, 0)


def _first_row(lines: list[str], start: int, separator: str) -> Header:
    rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        names, length = next(rows, []), rows.line_num
    except csv.Error:
        names, length = lines[start].strip().split(separator), 1
    # A lone column has no separator, and its commas may go unquoted.
    delimiter = separator if len(names) > 1 else "\x1f"
    spaced = delimiter + " " in re.sub('"[^"]*"', '""', "".join(lines[start : start + length]))
    return Header(names, {"delimiter": delimiter, "skipinitialspace": spaced}, start + length)


def _refuse_a_title(below: list[str], columns: Columns) -> None:
    """A line that says only "Text" may be the title of a wider table."""
    for start in range(len(below)):
        rows = [_filled(_first_row(below, start, separator)) for separator in SEPARATORS]
        if any(len(names) > 1 and columns.are_among(names) for names in rows):
            raise ValueError(
                "two lines in a row could each be the header. Delete the first if it is a title, "
                "or quote the second if it is a text."
            )
        if all(rows):
            return


def _filled(row: Header) -> list[str]:
    return list(filter(str.strip, row.names))
