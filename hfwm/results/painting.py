"""Text with coloured spans, in which every character stays whole."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any, NamedTuple

import regex

from hfwm.results.page import escape

# A browser lays out only the blocks in sight, so a long text is cut at a line's end this often.
BLOCK_LENGTH = 4000
_GRAPHEME = regex.compile(r"\X")


class Mark(NamedTuple):
    start: int
    end: int
    style: str  # CSS classes
    hover: str
    step: int | None = None  # what a click selects in the microscope


def paint(text: str, marks: Iterable[Mark]) -> str:
    """The marks come in order. Where several share a character, the first one colours it."""
    runs: list[tuple[tuple[Any, ...], str]] = []
    at, simple = 0, text.isascii() and "\r" not in text
    for mark in marks:
        start, end = max(at, mark.start), min(mark.end, len(text))
        if end <= start:
            continue
        if not simple:
            # Accents, joined emoji and CRLF break if a tag comes between their parts.
            end = next(m.end() for m in _GRAPHEME.finditer(text, start) if m.end() >= end)
        if start > at:
            runs.append(((), text[at:start]))
        runs.append((mark[2:], text[start:end]))
        at = end
    runs.append(((), text[at:]))
    parts, length = [], 0
    for look, group in groupby(runs, key=lambda run: run[0]):
        content = "".join(piece for _, piece in group)
        length += len(content)
        if length > BLOCK_LENGTH and "\n" in content:
            head, _, content = content.rpartition("\n")
            parts += [_span(head + "\n", *look), "</div><div>"]
            length = 0
        parts.append(_span(content, *look))
    return f'<div class="text"><div>{"".join(parts)}</div></div>'


def _span(text: str, style: str = "", hover: str = "", step: int | None = None) -> str:
    if not (text and (style or hover)):
        return escape(text)
    target = "" if step is None else f' data-step="{step}"'
    return f'<span class="{style}" title="{escape(hover)}"{target}>{escape(text)}</span>'


def legend(labels: Mapping[str, str]) -> str:
    """`labels` maps each style to its meaning."""
    keys = (f'<span class="key {style}">{label}</span>' for style, label in labels.items())
    return f'<p class="legend">{"".join(keys)}</p>'


def chip(token: str, style: str = "") -> str:
    """One token by itself, with its white space made visible."""
    visible = token.replace(" ", "·").replace("\n", "↵").replace("\t", "⇥")
    return f'<bdi class="chip {style}">{escape(visible)}</bdi>'


def bar(share: float, label: str, style: str = "") -> str:
    fill = f'<i class="{style}" style="width: {100 * share:.1f}%"></i>'
    return f'<span class="bar"><span>{fill}</span>{label}</span>'


def percent(chance: float, style: str = "") -> str:
    return bar(chance, "&lt;0.1%" if 0 < chance < 0.001 else f"{chance:.1%}", style)
