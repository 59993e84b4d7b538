"""Turns files and folders of any kind into one stream of rows."""

import gzip
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import cast

from hfwm.corpus.delimited import parse_delimited, parse_excel
from hfwm.corpus.rows import Columns, Content, MissingColumnError, NoTableError, Row, is_blank
from hfwm.corpus.tables import (
    Parser,
    parse_json,
    parse_json_lines,
    parse_parquet,
    parse_plain_lines,
)
from hfwm.corpus.text import SAMPLE_BYTES
from hfwm.files.reading import read_document
from hfwm.limits import MAX_FILE_BYTES
from hfwm.secrecy import HIDDEN, HOLDS_KEY, PathLike, hide_keys, holds_key, mentions_key

STDIN = Path("-")
# By `file_type`. A new kind of table is one parser and one entry here.
TABLE_PARSERS: Mapping[str, Parser] = {
    **dict.fromkeys([".jsonl", ".ndjson"], parse_json_lines),
    ".json": parse_json,
    **dict.fromkeys([".xlsx", ".xlsm"], parse_excel),
    **dict.fromkeys([".csv", ".tsv"], parse_delimited),
    ".parquet": parse_parquet,
}
PROMPT_PARSERS: Mapping[str, Parser] = {**TABLE_PARSERS, ".txt": parse_plain_lines}
# How the rows that hfwm prints begin, whatever name they were saved under.
_OUR_JSON_LINES = re.compile(rb'\{"file": "[^\n]*?", "row": \w+, "id": ')


@dataclass
class Corpus:
    """Yields the rows of files and folders in a fixed order. What cannot be read is a bad row.

    Attributes:
        paths: Files, folders, or `STDIN`.
        columns: What to take from each table.
        parsers: The parser for each `file_type`. A file of any other type is one document.
        skipped: What to pass over in folders.
        keys: If given, a row that holds one of these keys, or what looks like any other, is a
            bad row. Give them, from `spell_keys`, wherever rows may be shown or copied.
        on_missing_column: If given, a table without the column is read as one document, and
            this is called with the reason.
    """

    paths: list[Path]
    columns: Columns
    parsers: Mapping[str, Parser] = field(default_factory=lambda: TABLE_PARSERS)
    skipped: Collection[Path] = ()
    keys: Collection[str] | None = field(default=None, repr=False)
    on_missing_column: Callable[[str], None] | None = None
    _bytes_before: int = field(default=0, init=False)
    _file: BufferedReader | None = field(default=None, init=False)

    def __iter__(self) -> Iterator[Row]:
        self._bytes_before = 0
        for path in self._files():
            name = self._shown_name(path)
            try:
                with _open(path) as self._file:
                    yield from map(self._without_key, self._rows(path, name, self._file))
            except gzip.BadGzipFile:
                # Its own message quotes the file's first bytes.
                yield Row(name, error="not in gzip format, or damaged.")
            except (OSError, ValueError, EOFError, zlib.error) as error:
                yield Row(name, error=getattr(error, "strerror", None) or str(error))
            self._bytes_before, self._file = self._bytes_before + _size(path), None

    def good_rows(self) -> Iterator[Row]:
        """Yield the rows, and raise ValueError at the first bad one."""
        for row in self:
            if row.error:
                raise ValueError(f"{row.place}: {row.error}")
            yield row

    def size(self) -> int:
        """Count the bytes in all the files. A pipe has none."""
        return sum(map(_size, self._files()))

    def bytes_read(self) -> int:
        """Tell how far into those bytes the reading has come."""
        file = self._file
        return self._bytes_before + (
            file.tell() if file and not file.closed and file.seekable() else 0
        )

    def _files(self) -> Iterator[Path]:
        skipped = {path.resolve() for path in self.skipped}
        for path in self.paths:
            if path == STDIN or not os.path.isdir(path):  # noqa: PTH112 (Path raises on long names)
                yield path
                continue
            files = _walk(path, path.resolve(), skipped)
            if not (first := next(files, None)):
                raise ValueError(f"{path}: the folder has no files to read.")
            yield first
            yield from files

    def _rows(self, path: Path, name: str, saved: BufferedReader) -> Iterator[Row]:
        is_packed = path.suffix.lower() == ".gz"
        file = cast(BufferedReader, gzip.GzipFile(fileobj=saved)) if is_packed else saved
        opening, parser = file.peek(1024), self.parsers.get(file_type(path))
        if _is_watermark_file(opening[:8192].replace(b"\0", b"").lstrip(b"\xff\xfe")):  # UTF-16 too
            raise ValueError("a watermark file, whose key must not pass for text.")
        if parser := parse_json_lines if _OUR_JSON_LINES.match(opening) else parser:
            try:
                for number, cells in enumerate(parser(file, self.columns), 1):
                    yield self.columns.make_row(name, number, cells)
                return
            except MissingColumnError as error:
                is_plain_file = parser is not parse_parquet and not is_packed and file.seekable()
                if not (isinstance(error, NoTableError) and self.columns.texts == (("text",),)):
                    if not (self.on_missing_column and is_plain_file):
                        raise
                    self.on_missing_column(f"{name}: {error}")
                file.seek(0)
        if len(self.columns.texts) > 1:
            raise ValueError("a text file has no columns. Use JSON Lines, CSV or Parquet.")
        text, origin = read_document(file.read(MAX_FILE_BYTES + 1), f"file{file_type(path)}")
        if self.columns.allows_chats and origin.source:
            text = origin.source  # a prompt is sent as it was written
        yield Row(name, texts=[text], origin=origin)

    def _without_key(self, row: Row) -> Row:
        if self.keys is None:
            return row
        # Many ids are long numbers, so only a text is taken for a key because it looks like one.
        if row.id is not None and mentions_key(str(row.id), self.keys):
            return Row(row.file, row.number, error=HOLDS_KEY)
        for text in [*row.texts, row.origin.source or ""] if row.origin else row.texts:
            parts = [text] if isinstance(text, str) else [s for turn in text for s in turn.values()]
            for part in parts:
                if holds_key(part, self.keys):
                    return Row(row.file, row.number, row.id, error=HOLDS_KEY)
        return row

    def _shown_name(self, path: Path) -> str:
        """A name that leads to no file may be a key, given in the wrong place."""
        name, exists = str(path), os.path.lexists(path)
        if (mentions_key if exists else holds_key)(name, self.keys or ()):
            return HIDDEN
        return name if exists else hide_keys(name)


def read_texts(paths: PathLike | Iterable[PathLike], column: str = "text") -> Iterator[str]:
    """Yield each text file whole, and one column of each row of a table.

    Args:
        paths: Files or folders, as `hfwm detect` takes them.
        column: Where a table has its texts.

    Raises:
        ValueError: At the first bad row or unreadable file.
    """
    return (text for (text,) in read_columns(paths, column))


def read_columns(paths: PathLike | Iterable[PathLike], *columns: str) -> Iterator[tuple[str, ...]]:
    """Yield several texts from each row, one for each of the `columns`. See `read_texts`."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    corpus = Corpus([*map(Path, listed)], Columns(tuple((name,) for name in columns)))
    return (tuple(map(str, row.texts)) for row in corpus.good_rows())


def prompt_corpus(
    path: Path, column: str | None, id_column: str | None, keys: Collection[str]
) -> Corpus:
    """Describe a file or folder of prompts, with one on each line of a .txt file or a pipe."""
    columns = Columns(((column,) if column else ("prompt", "text"),), id_column, allows_chats=True)
    piped = parse_json_lines if column or id_column else parse_plain_lines
    return Corpus([path], columns, {**PROMPT_PARSERS, "-": piped}, keys=keys)


def read_prompts(
    path: Path, column: str | None, limit: int | None, keys: Collection[str] = ()
) -> list[Content]:
    """Read the first `limit` prompts that are not blank. A text file of any name is split.

    Raises:
        ValueError: At the first bad row, or if there are no prompts.
    """
    corpus = prompt_corpus(path, column, None, keys)
    corpus.parsers = {file_type(path): parse_plain_lines, **corpus.parsers}
    prompts = (row.texts[0] for row in corpus.good_rows() if not is_blank(row.texts[0]))
    if not (found := list(islice(prompts, limit))):
        raise ValueError(f"{path} holds no prompts.")
    return found


def file_type(path: Path) -> str:
    """Return the suffix that says how a file is read, or "-" for standard input."""
    return "-" if path == STDIN else Path(path.name.lower().removesuffix(".gz")).suffix


def _open(path: Path) -> AbstractContextManager[BufferedReader]:
    return (
        nullcontext(cast(BufferedReader, sys.stdin.buffer))
        if path == STDIN
        else cast(BufferedReader, path.open("rb", SAMPLE_BYTES))
    )


def _is_watermark_file(opening: bytes) -> bool:
    """Taken apart into lines or fields, such a file could give a short key away."""
    if b"hfwm-watermark" in opening:
        with suppress(ValueError, RecursionError):
            first, _ = json.JSONDecoder().raw_decode(opening.decode("utf-8-sig", "replace").strip())
            return isinstance(first, dict) and first.get("format") == "hfwm-watermark"
    # With its centroids, a file is longer than the opening.
    return bool(re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"format"\s*:\s*"hfwm-watermark"', opening))


def _walk(folder: Path, resolved: Path, skipped: set[Path]) -> Iterator[Path]:
    """A folder that is a link, or closed to us, is yielded so that opening it reports it."""
    for name in sorted(os.listdir(folder)):  # noqa: PTH208 (names take less memory than paths)
        path = folder / name
        if name.startswith(".") or resolved / name in skipped:
            continue
        if path.is_dir() and not path.is_symlink() and os.access(path, os.R_OK | os.X_OK):
            yield from _walk(path, resolved / name, skipped)
        elif not path.is_fifo():
            yield path


def _size(path: Path) -> int:
    return path.stat().st_size if os.path.isfile(path) else 0  # noqa: PTH113
