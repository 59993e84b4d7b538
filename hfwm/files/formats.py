"""Says what kind of file some bytes are: by their signature if they have one, else by name."""

import io
import re
from codecs import BOM_UTF8
from pathlib import PurePath
from typing import Literal
from zipfile import BadZipFile, ZipFile

import filetype

from hfwm.errors import require
from hfwm.limits import FILE_TOO_LARGE, MAX_FILE_BYTES

Format = Literal["text", "CSV", "JSON", "HTML", "email", "Word", "Excel", "PDF"]

_BY_SUFFIX: dict[str, Format] = {
    **dict.fromkeys([".csv", ".tsv"], "CSV"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "JSON"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "HTML"),
    **dict.fromkeys([".eml", ".mhtml", ".mht"], "email"),
}
# For a pipe, or a file that was saved as .txt.
_BY_OPENING: dict[Format, re.Pattern[bytes]] = {
    "JSON": re.compile(rb'\W{0,3}\s*(\[\s*)?\{\s*"'),
    "HTML": re.compile(rb"(?i)\W{0,3}\s*<(!doctype html|html)"),
    "email": re.compile(rb"(?i)([\w-]+:.*\n([ \t].*\n)*)*mime-version:"),
}
_BY_FOLDER: dict[str, Format] = {"word": "Word", "xl": "Excel"}
_MAIN_PART = re.compile(r"word/document\d*\.xml|xl/workbook\.xml")
_OFFICE_97 = b"\xd0\xcf\x11\xe0"  # Office locks a file of today by wrapping it in this format.
# Text can begin like a binary format ("BMW", "MZ"), but has none of these.
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1a]")


class UnreadableError(ValueError):
    """A refusal of our own. Unlike a parser's errors, it quotes nothing from the file."""


def format_of_file(data: bytes, name: str) -> Format:
    """Return the format.

    Raises:
        ValueError: For any other format, which it names, and past the limits on size.
    """
    require(len(data) <= MAX_FILE_BYTES, FILE_TOO_LARGE)
    opening = data[:8192]
    if opening.removeprefix(BOM_UTF8).lstrip().startswith(b"%PDF-"):
        return "PDF"
    if opening.startswith(b"PK\3\4") and (office := _office_format(data)):
        return office
    if unread := _unread_format(opening):
        raise ValueError(
            f"{unread}, which is not read. Save it as text, Word (.docx), PDF or Excel (.xlsx)."
        )
    sniffed = (kind for kind, pattern in _BY_OPENING.items() if pattern.match(opening))
    return _BY_SUFFIX.get(PurePath(name).suffix.lower()) or next(sniffed, "text")


def _office_format(data: bytes) -> Format | None:
    try:
        members = ZipFile(io.BytesIO(data)).infolist()
    except BadZipFile:
        raise ValueError("a damaged Word, Excel or ZIP file, perhaps cut short.") from None
    parts = (m.filename for m in members if _MAIN_PART.fullmatch(m.filename))
    office = next((_BY_FOLDER[part.split("/")[0]] for part in parts), None)
    require(not office or sum(m.file_size for m in members) <= MAX_FILE_BYTES, FILE_TOO_LARGE)
    return office


def _unread_format(opening: bytes) -> str | None:
    if opening.startswith(_OFFICE_97):
        return "an Office file that is locked, or in an old format (DOC, XLS, PPT, MSG)"
    if opening.startswith(b"PAR1") and _CONTROL_BYTE.search(opening):
        return "a Parquet table"
    kind = filetype.guess(opening)
    if kind and (kind.extension in ("rtf", "ps") or _CONTROL_BYTE.search(opening)):
        return f"a file in the format {kind.extension.upper()} ({kind.mime})"
    return None
