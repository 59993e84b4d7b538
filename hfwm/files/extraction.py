"""Gets the text out of each format."""

import email
import io
import json
import mimetypes
import re
from collections.abc import Iterator
from contextlib import suppress
from email.message import Message
from typing import cast

from python_calamine import CalamineWorkbook

from hfwm.files.encoding import decode
from hfwm.files.formats import Format, UnreadableError, format_of_file
from hfwm.files.markup import html_as_markdown, word_as_markdown
from hfwm.files.pdf import pdf_as_markdown
from hfwm.limits import MAX_LENGTH, MAX_NESTING, TOO_LONG

# Unlike a parser, this also reads JSON Lines, and a response that was cut off.
_JSON_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+)"?', re.DOTALL)
# As when a log keeps a response's body in a string.
_NESTED_JSON = re.compile(r'\[?\{"')
# An embedded picture that is larger than this in the email is no logo, and may be a scan.
LARGEST_LOGO = 100_000
# A field's name, a role or an id.
_ONE_WORD = re.compile(r"\s*[!-~]*\s*")


def extract(data: bytes, kind: Format, depth: int = 0) -> tuple[str, int]:
    """Return a file's text, and how many of its attachments or pages could not be read."""
    if kind == "PDF":
        return pdf_as_markdown(data)
    if kind == "email":
        return _joined(_email_parts(email.message_from_bytes(data), depth))
    if kind == "Word":
        return word_as_markdown(data), 0
    if kind == "Excel":
        cells = (cell for rows in sheets(data) for row in rows for cell in row)
        return _joined((cell, 0) for cell in cells if not _ONE_WORD.fullmatch(cell))
    if kind == "JSON":
        return _joined((text, 0) for text in _json_strings(decode(data)))
    if kind == "HTML":
        return html_as_markdown(decode(data)), 0
    return decode(data).replace('""', '"') if kind == "CSV" else decode(data), 0


def sheets(data: bytes) -> list[list[list[str]]]:
    """The rows of each sheet of an Excel file."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    tables = (book.get_sheet_by_name(name).to_python() for name in book.sheet_names)
    return [[list(map(_cell_text, row)) for row in rows] for rows in tables]


def _cell_text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _json_strings(text: str) -> Iterator[str]:
    for literal in _JSON_STRING.finditer(text):
        string = literal[1]
        with suppress(ValueError):  # a bad escape
            string = json.loads(string + '"', strict=False)
        if _NESTED_JSON.match(string):
            yield from _json_strings(string)
        elif not _ONE_WORD.fullmatch(string):
            yield string


def _email_parts(part: Message, depth: int) -> Iterator[tuple[str, int]]:
    if depth > MAX_NESTING:
        raise UnreadableError(f"An email's parts may be nested {MAX_NESTING} deep at most.")
    if isinstance(inner := part.get_payload(), list):
        texts = (_joined(_email_parts(cast(Message, each), depth + 1)) for each in inner)
        is_alternative = part.get_content_subtype() == "alternative"
        yield from _distinct(list(texts)) if is_alternative else texts
        return
    if _is_decoration(part) or part.get_content_subtype().endswith("-signature"):
        return
    data, charset = cast(bytes, part.get_payload(decode=True)), part.get_content_charset()
    name = part.get_filename() or f"part{mimetypes.guess_extension(part.get_content_type())}"
    try:
        if part.get_content_maintype() == "text" and charset and charset != "us-ascii":
            with suppress(LookupError):  # such as "unknown-8bit"
                data = data.decode(charset, "replace").encode()
        yield extract(data, format_of_file(data, name), depth + 1)
    except MemoryError:
        raise
    except Exception:  # each parser has errors of its own
        yield "", 1


def _distinct(alternatives: list[tuple[str, int]]) -> Iterator[tuple[str, int]]:
    """Alternatives mostly say the same, and the last is the richest. Keep those that add words."""
    seen: set[str] = set()
    for text, n_unread in reversed(alternatives):
        # Only the plain form spells out the addresses of links.
        words = set(re.findall(r"\w+", re.sub(r"https?://\S+", "", text)))
        if not seen or len(words - seen) > len(words) / 5:
            yield text, n_unread
        seen |= words


def _is_decoration(part: Message) -> bool:
    if part.get_content_disposition() == "attachment":
        return False
    if part.get_content_maintype() == "image":
        is_embedded = "Content-ID" in part or "Content-Location" in part
        return is_embedded and len(part.get_payload()) <= LARGEST_LOGO
    return part.get_content_maintype() == "font" or part.get_content_subtype() == "css"


def _joined(parts: Iterator[tuple[str, int]]) -> tuple[str, int]:
    texts, length, n_unread = [], 0, 0
    for text, n in parts:
        texts += [text] if text else []
        length, n_unread = length + len(text), n_unread + n
        if length > MAX_LENGTH:
            raise UnreadableError(TOO_LONG)
    return "\n\n".join(texts), n_unread
