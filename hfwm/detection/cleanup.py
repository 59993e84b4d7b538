"""Undo what editors, browsers and evaders do to text, and remember where each character was.

Nothing here sees the key, so p-values hold whatever it changes.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import regex

from hfwm.arrays import Ids

_INVISIBLE = "\ufeff\u2060\u2061\u2062\u2063\u2064\u00ad\u034f\u180e"
# These scripts mark the ends of words with a zero-width space.
_REMOVABLE = regex.compile(
    rf"[{_INVISIBLE}]|\u200b(?<![\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}].)"
)
# Joiners and direction marks mean something beside emoji, and in Arabic, Hebrew and Indic text.
_JOINERS = regex.compile(r"[\u200c-\u200f]+")
_USES_JOINERS = regex.compile(
    r"[\u0590-\u109f\u1780-\u18af\ufb1d-\ufdff\ufe0f\ufe70-\ufefc"
    r"\p{Extended_Pictographic}\p{Emoji_Modifier}]"
)
# The bounds keep the work linear on endless stacks of accents.
_DECOMPOSED = regex.compile(r".?[\p{M}\u1160-\u11ff]{1,30}", regex.DOTALL)
_CR_OF_CRLF = regex.compile(r"\r(?=\n)")
_SAME_LENGTH = {"\r": "\n", "\u00a0": " ", "\u2007": " ", "\u202f": " "}

_LOOKALIKES = "аеорсухіјѕһԁԛԝАВЕКМНОРСТУХІЈЅοΑΒΕΖΗΙΚΜΝΟΡΤΥΧ"
_TO_LATIN = str.maketrans(_LOOKALIKES, "aeopcyxijshdqwABEKMHOPCTYXIJSoABEZHIKMNOPTYX")
_MIXED_WORD = regex.compile(rf"[{_LOOKALIKES}](?:\p{{Latin}}|(?<=\p{{Latin}}.))")
_UP_TO_LATIN = regex.compile(r"[\p{Cyrillic}\p{Greek}]\P{Latin}*")
_GENUINE = regex.compile(rf"[[\p{{Cyrillic}}\p{{Greek}}]--[{_LOOKALIKES}]]", regex.V1)

# Places in a rewritten text, and how far what follows each has moved.
Shifts = tuple[list[int], list[int]]


@dataclass(frozen=True, slots=True)
class CleanText:
    """A cleaned text, and each shift of its characters on the way."""

    text: str
    shifts: tuple[Shifts, ...] = ()

    def original_spans(self, spans: Ids) -> Ids:
        """[n, 2] spans of the clean text -> the same spans of the text as given."""
        for places, moved in reversed(self.shifts):
            spans = spans + np.array(moved)[np.searchsorted(places, spans, "right") - 1]
        return spans


def clean(text: str, start: int = 0) -> CleanText:
    """Clean the text from `start` on."""
    text = text[start:]
    shifts: list[Shifts] = [([0], [start])] if start else []
    if text.isascii() and "\r" not in text:
        return CleanText(text, tuple(shifts))
    # Looking for single characters is many times faster than any pattern, so that comes first.
    if any(character in text for character in _INVISIBLE + "\u200b"):
        text = shorten(_REMOVABLE, lambda match: "", text, shifts)
    if any(joiner in text for joiner in "\u200c\u200d\u200e\u200f"):
        text = shorten(_JOINERS, _keep_if_meant, text, shifts)
    if "\r" in text:
        text = shorten(_CR_OF_CRLF, lambda match: "", text, shifts)
    for odd, plain in _SAME_LENGTH.items():
        text = text.replace(odd, plain)
    if any(letter in text for letter in _LOOKALIKES) and _MIXED_WORD.search(text):
        text = _undo_lookalikes(text)
    if not _is_composed(text):
        text = shorten(_DECOMPOSED, lambda m: unicodedata.normalize("NFC", m[0]), text, shifts)
    return CleanText(text, tuple(shifts))


def _is_composed(text: str) -> bool:
    # NFC would split some common Hindi letters. They stay whole, so they call for no rewriting.
    return unicodedata.is_normalized("NFC", text) or unicodedata.is_normalized(
        "NFC", regex.sub(r"[\u0958-\u095f]", "-", text)
    )


def _keep_if_meant(match: regex.Match) -> str:
    around = match.string[max(0, match.start() - 1) : match.end() + 1]
    return match[0] if _USES_JOINERS.search(around) else ""


def _undo_lookalikes(text: str) -> str:
    """A lone "а" is a disguised "a" only in a text with more mixed words than real Cyrillic."""

    def kind(run: regex.Match) -> str:
        if _GENUINE.search(run[0]):
            return "genuine"
        return (
            "mixed" if _MIXED_WORD.search(text[max(0, run.start() - 1) : run.end() + 1]) else "lone"
        )

    counts = Counter(map(kind, _UP_TO_LATIN.finditer(text)))
    disguised = ("mixed", "lone") if counts["mixed"] > counts["genuine"] else ("mixed",)
    return _UP_TO_LATIN.sub(
        lambda run: run[0].translate(_TO_LATIN) if kind(run) in disguised else run[0], text
    )


def shorten(
    pattern: regex.Pattern, rewrite: Callable[[regex.Match], str], text: str, shifts: list[Shifts]
) -> str:
    """Apply the rewrites, but for those that make it longer, as NFC does to some Hindi letters."""
    places, moved = [0], [0]

    def substitute(match: regex.Match) -> str:
        new = rewrite(match)
        if len(new) >= len(match[0]):
            return new if len(new) == len(match[0]) == 1 else match[0]
        moved.append(moved[-1] + len(match[0]) - len(new))
        places.append(match.end() - moved[-1])
        return new

    text = pattern.sub(substitute, text)
    if len(places) > 1:
        shifts.append((places, moved))
    return text
