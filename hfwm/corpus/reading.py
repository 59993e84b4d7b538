"""From files and folders of any kind to one stream of rows."""

import gzip
import os
import re
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from hfwm.corpus.columns import Columns, MissingColumnError
from hfwm.corpus.delimited import delimited
from hfwm.corpus.rows import Row, place, read_text, table_row
from hfwm.corpus.tables import Table, json_lines, parquet

STDIN = Path("-")
Readers = Mapping[str, Callable[[IO[bytes], Columns], Table]]
TABLES: Readers = {
    ".jsonl": json_lines,
    ".ndjson": json_lines,
    ".json": json_lines,
    ".csv": delimited,
    ".tsv": delimited,
    ".parquet": parquet,
}
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
# How hfwm's own files begin, whatever they are named.
WATERMARK_FILE = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"format"\s*:\s*"hfwm-watermark"')
RESULT_LINES = re.compile(rb'\{"file": "[^\n]*?", "row": \w+, "id": ')


def read_texts(paths: Paths, column: str = "text") -> Iterator[str]:
    """Each text file whole, and `column` of each row of a table. A bad row raises ValueError."""
    return (text for (text,) in read_columns(paths, column))


def read_columns(paths: Paths, *columns: str) -> Iterator[tuple[str, ...]]:
    """As `read_texts`, with several texts from each row."""
    named = [paths] if isinstance(paths, str | os.PathLike) else paths
    return Corpus([*map(Path, named)], Columns(tuple((name,) for name in columns))).texts()


def kind(path: Path) -> str:
    """The suffix that says how a file is read, or "-" for standard input."""
    return "-" if path == STDIN else Path(path.name.lower().removesuffix(".gz")).suffix


@dataclass
class Corpus:
    """Yields rows in a fixed order. What cannot be read becomes a row with an error."""

    paths: list[Path]
    columns: Columns
    # A file of any other kind is one document.
    readers: Readers = field(default_factory=lambda: TABLES)
    # What to pass over in folders.
    skipped: Collection[Path] = ()
    # If given, a table without the column is one document too, and this is told why.
    on_whole_table: Callable[[str], None] | None = None
    bytes_read: Callable[[], int] = field(default=int, init=False)

    def __iter__(self) -> Iterator[Row]:
        start = 0
        for path in self._files():
            try:
                with ExitStack() as stack:
                    file = (
                        sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
                    )
                    self.bytes_read = _position(file, start, start := start + _size(path))
                    yield from self._rows(path, file)
            except (OSError, ValueError, EOFError, zlib.error) as error:
                yield Row(str(path), error=getattr(error, "strerror", None) or str(error))

    def texts(self) -> Iterator[tuple[Any, ...]]:
        """Each row's texts. A bad row raises ValueError."""
        for row in self:
            if row.error:
                raise ValueError(f"{place(row.file, row.number)}: {row.error}")
            yield tuple(row.texts)

    def size(self) -> int | None:
        """In bytes, where that can be known."""
        return sum(map(_size, self._files())) or None

    def _files(self) -> Iterator[Path]:
        skipped = {path.resolve() for path in self.skipped}
        for path in self.paths:
            if path == STDIN or not path.is_dir():
                yield path
                continue
            files = _walk(path, path.resolve(), skipped)
            if not (first := next(files, None)):
                raise ValueError(f"{path}: the folder has no files to read.")
            yield first
            yield from files

    def _rows(self, path: Path, raw: IO[bytes]) -> Iterator[Row]:
        file: Any = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
        name, opening = str(path), file.peek(1024)
        if WATERMARK_FILE.match(opening):
            raise ValueError("a watermark file, whose key must not pass for text.")
        if reader := json_lines if RESULT_LINES.match(opening) else self.readers.get(kind(path)):
            try:
                for number, cells in enumerate(reader(file, self.columns), 1):
                    yield table_row(name, number, cells, self.columns.chats)
                return
            except MissingColumnError as error:
                is_text_file = reader is not parquet and file is raw and raw.seekable()
                if not (self.on_whole_table and is_text_file):
                    raise
                self.on_whole_table(f"{path}: {error}")
                file.seek(0)
        if len(self.columns.texts) > 1:
            raise ValueError("a text file has no columns. Use JSON Lines, CSV or Parquet.")
        yield Row(name, texts=[read_text(file)])


def _walk(folder: Path, real: Path, skipped: set[Path]) -> Iterator[Path]:
    """A folder that is linked or closed to us is yielded, so that opening it reports it."""
    for name in sorted(os.listdir(folder)):  # noqa: PTH208
        path = folder / name
        if name.startswith(".") or real / name in skipped:
            continue
        if path.is_dir() and not path.is_symlink() and os.access(path, os.R_OK | os.X_OK):
            yield from _walk(path, real / name, skipped)
        elif not path.is_fifo():
            yield path


def _size(path: Path) -> int:
    return path.stat().st_size if os.path.isfile(path) else 0  # noqa: PTH113


def _position(file: IO[bytes], start: int, end: int) -> Callable[[], int]:
    return lambda: end if file.closed or start == end else start + file.tell()
