"""Undo what editors, browsers and evaders do to text, and remember where each character was.

Nothing here sees the key, so p-values hold whatever it changes.
"""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import regex
from numpy.typing import NDArray

_INVISIBLE = regex.compile(
    r"\r(?=\n)|[\ufeff\u2060-\u2064\u00ad\u034f\u180e]"
    # These scripts mark the ends of words with a zero-width space.
    r"|\u200b(?<![\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}].)"
)
# Joiners and direction marks mean something beside emoji, and in Arabic, Hebrew and Indic text.
_JOINERS = regex.compile(r"[\u200c-\u200f]+")
_USES_JOINERS = regex.compile(
    r"[\u0590-\u109f\u1780-\u18af\ufb1d-\ufdff\ufe0f\ufe70-\ufefc"
    r"\p{Extended_Pictographic}\p{Emoji_Modifier}]"
)
# The bounds keep the work linear on endless stacks of accents.
_DECOMPOSED = regex.compile(r".?[\p{M}\u1160-\u11ff]{1,30}", regex.DOTALL)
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
    text: str
    shifts: tuple[Shifts, ...] = ()

    def original_spans(self, spans: NDArray[np.int64]) -> NDArray[np.int64]:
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
    text = _shorten(_INVISIBLE, lambda match: "", text, shifts)
    if any(joiner in text for joiner in "\u200c\u200d\u200e\u200f"):
        text = _shorten(_JOINERS, _keep_if_meant, text, shifts)
    for odd, plain in _SAME_LENGTH.items():
        text = text.replace(odd, plain)
    # Only a text with a mixed word has been tampered with. In any other, "а" is Russian.
    if _MIXED_WORD.search(text):
        text = _UP_TO_LATIN.sub(_latin_unless_genuine, text)
    if not unicodedata.is_normalized("NFC", text):
        text = _shorten(_DECOMPOSED, lambda m: unicodedata.normalize("NFC", m[0]), text, shifts)
    return CleanText(text, tuple(shifts))


def _keep_if_meant(match: regex.Match) -> str:
    around = match.string[max(0, match.start() - 1) : match.end() + 1]
    return match[0] if _USES_JOINERS.search(around) else ""


def _latin_unless_genuine(match: regex.Match) -> str:
    return match[0] if _GENUINE.search(match[0]) else match[0].translate(_TO_LATIN)


def _shorten(
    pattern: regex.Pattern, rewrite: Callable[[regex.Match], str], text: str, shifts: list[Shifts]
) -> str:
    """Apply the rewrites that make the text shorter. NFC also splits some Hindi letters."""
    places, moved = [0], [0]

    def substitute(match: regex.Match) -> str:
        new = rewrite(match)
        if len(new) >= len(match[0]):
            return match[0]
        moved.append(moved[-1] + len(match[0]) - len(new))
        places.append(match.end() - moved[-1])
        return new

    text = pattern.sub(substitute, text)
    if len(places) > 1:
        shifts.append((places, moved))
    return text
