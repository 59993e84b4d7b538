"""From files and folders of any kind to one stream of rows."""

import gzip
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

from hfwm.corpus.columns import Columns
from hfwm.corpus.delimited import delimited
from hfwm.corpus.tables import NOT_TEXT, Table, json_lines, parquet
from hfwm.limits import MAX_LENGTH, TOO_LONG

STDIN = Path("-")
TABLES: dict[str, Callable[[IO[bytes], Columns], Table]] = {
    ".jsonl": json_lines,
    ".ndjson": json_lines,
    ".json": json_lines,
    ".csv": delimited,
    ".tsv": delimited,
    ".parquet": parquet,
}
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Row(NamedTuple):
    file: str
    # Counts a table's rows from 1, without the header or empty rows. None for a whole file.
    number: int | None = None
    id: str | int | None = None
    texts: Sequence[str] = ()
    error: str | None = None

    @property
    def place(self) -> str:
        return self.file if self.number is None else f"{self.file}, row {self.number}"


def read_texts(paths: Paths, column: str = "text") -> Iterator[str]:
    """Each text file whole, and `column` of each row of a table. A bad row raises ValueError."""
    return (text for (text,) in read_columns(paths, column))


def read_columns(paths: Paths, *columns: str) -> Iterator[tuple[str, ...]]:
    """As `read_texts`, with several texts from each row."""
    named = [paths] if isinstance(paths, str | os.PathLike) else paths
    for row in Corpus([*map(Path, named)], Columns(tuple((name,) for name in columns))):
        if row.error:
            raise ValueError(f"{row.place}: {row.error}")
        yield tuple(row.texts)


class Corpus:
    def __init__(self, paths: list[Path], columns: Columns) -> None:
        self.paths, self.columns = paths, columns

    def __iter__(self) -> Iterator[Row]:
        for path in self.paths:
            for file in sorted(path.rglob("[!.]*")) if path.is_dir() else [path]:
                try:
                    if not file.is_dir():
                        yield from self._rows(file)
                except (OSError, ValueError, EOFError, zlib.error) as error:
                    yield Row(str(file), error=getattr(error, "strerror", None) or str(error))

    def _rows(self, path: Path) -> Iterator[Row]:
        with ExitStack() as stack:
            file: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            if path.suffix.lower() == ".gz":
                file = stack.enter_context(gzip.open(file))
            if table := TABLES.get(kind(path)):
                for number, cells in enumerate(table(file, self.columns), 1):
                    yield _row(str(path), number, cells)
            elif len(self.columns.texts) > 1:
                raise ValueError("a text file has no columns. Use JSON Lines, CSV or Parquet.")
            else:
                yield Row(str(path), texts=[read_text(file)])


def kind(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(file: IO[bytes]) -> str:
    """The text exactly as saved, so that offsets and SHA-256 refer to the file."""
    data = file.read(4 * MAX_LENGTH + 1)
    if b"\0" in data:
        raise ValueError(NOT_TEXT)
    try:
        if len(data) <= 4 * MAX_LENGTH and len(text := data.decode()) <= MAX_LENGTH:
            return text
    except UnicodeDecodeError as error:
        raise ValueError(f"not UTF-8 text, at byte {error.start}. Save it as UTF-8.") from None
    raise ValueError(TOO_LONG)


def _row(file: str, number: int, cells: list[Any] | str) -> Row:
    if isinstance(cells, str):
        return Row(file, number, error=cells)
    id_, *texts = cells
    if id_ is not None and type(id_) is not int:
        id_ = str(id_)
    for text in texts:
        if not isinstance(text, str):
            found = "missing" if text is None else f"of type {type(text).__name__}, not a string"
            return Row(file, number, id_, error=f"the text is {found}")
        if len(text) > MAX_LENGTH:
            return Row(file, number, id_, error=TOO_LONG)
    return Row(file, number, id_, texts)
