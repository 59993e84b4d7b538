"""Cuts a text into coloured pieces, so that every character stays whole."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import regex

# A browser lays out only the blocks in sight, so a long text is cut at a line's end this often.
BLOCK_LENGTH = 4000
_GRAPHEME = regex.compile(r"\X")


class Look(NamedTuple):
    """How a piece of text is shown."""

    style: str = ""  # CSS classes
    hover: str = ""
    step: int | None = None  # what a click on it selects in the microscope


# (start, end, look)
type Span = tuple[int, int, Look]
# Blocks of pieces, as the `text` macro takes them.
type Painted = list[list[tuple[str, Look]]]


def paint(text: str, spans: Iterable[Span]) -> Painted:
    """Colour a text by spans, given in order. Where several share a character, the first has it."""
    blocks: Painted = [[]]
    length = 0
    for look, neighbours in groupby(_pieces(text, spans), key=itemgetter(1)):
        content = "".join(piece for piece, _ in neighbours)
        length += len(content)
        if length > BLOCK_LENGTH and "\n" in content:
            head, _, content = content.rpartition("\n")
            blocks[-1].append((head + "\n", look))
            blocks.append([])
            length = 0
        if content:
            blocks[-1].append((content, look))
    return blocks


def _pieces(text: str, spans: Iterable[Span]) -> list[tuple[str, Look]]:
    pieces, done, is_simple = [], 0, text.isascii() and "\r" not in text
    for start, end, look in spans:
        start, end = max(done, start), min(end, len(text))
        if end <= start:
            continue
        if not is_simple:
            # Accents, joined emoji and CRLF break if a tag comes between their parts.
            end = next(m.end() for m in _GRAPHEME.finditer(text, start) if m.end() >= end)
        if start > done:
            pieces.append((text[done:start], Look()))
        pieces.append((text[start:end], look))
        done = end
    return [*pieces, (text[done:], Look())]
