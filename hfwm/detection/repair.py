"""Undoes what mail programs, word processors and PDFs do to pasted text, without the key.

A model may have written the text that way itself. So the repaired text is scored beside the text
as given, and the p-value pays for both.
"""

import re
import statistics
from itertools import islice

import regex

from hfwm.detection.cleanup import CleanText, shorten

_STRAIGHT = str.maketrans("‘’“”", "''\"\"")
_QUOTING = regex.compile(r"^(?:> ?)+", regex.MULTILINE)
_DOUBLED_SPACE = regex.compile(r"(?<=\S) {2,}+(?=\S)")
# A new line that goes on with a list, a table, a heading or code was meant.
_LINE_BREAK = regex.compile(r"(?<=\S) *+\n(?P<blank> *+\n)? *+(?![-*•+] |\d+[.)] |[#|`])(?=\S)")
_MID_SENTENCE = regex.compile(r"(?<=[\p{L}\p{M},，、]) *+\n\n? *+[\p{Ll}\p{Lo}]")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}，。、]")
# These run on every text, so each begins with a plain string, which `re` finds fastest.
_SIGNS = (
    re.compile(r"\n(?:>|(?:(?<=[^\n]{29}[\w,，、]\n)|(?<=[^\n]{29}[\w,] \n))\n? {0,3}[^\W\dA-Z_])"),
    re.compile(r"  (?<=\w  )[a-z]"),
)
# With fewer signs than this, in all and for each character, a repair gains less than it costs.
FEW_SIGNS, FEW_SIGNS_A_CHARACTER = 3, 1 / 400


def repaired(cleaned: CleanText) -> CleanText | None:
    """The text with straight quotes and no wrapping or quoting, or None if it shows few of them."""
    text, shifts = cleaned.text, list(cleaned.shifts)
    n_signs = 0 if text.isascii() else sum(map(text.count, "‘’“”"))
    for sign in _SIGNS:
        n_signs += len([*islice(sign.finditer(text), FEW_SIGNS)])
    if not n_signs or n_signs < min(FEW_SIGNS, FEW_SIGNS_A_CHARACTER * len(text)):
        return None
    text = shorten(_QUOTING, lambda match: "", text.translate(_STRAIGHT), shifts)
    text = shorten(_DOUBLED_SPACE, lambda match: " ", text, shifts)
    if widths := [_line_length(text, match.start()) for match in _MID_SENTENCE.finditer(text)]:
        width = statistics.median(widths)
        text = shorten(_LINE_BREAK, lambda match: _unwrap(match, width), text, shifts)
    return None if text == cleaned.text else CleanText(text, tuple(shifts))


def _unwrap(match: regex.Match, width: float) -> str:
    """Join the lines if the break falls inside a sentence, or the first line was full."""
    text, start, end = match.string, match.start(), match.end()
    next_word = len(text[end : end + 30].split()[0])
    is_full = 0.9 * width <= _line_length(text, start) + next_word <= 1.5 * width + next_word
    if not (_MID_SENTENCE.match(text, start) or (is_full and not match["blank"])):
        return match[0]
    return "" if _UNSPACED.match(text, start - 1) and _UNSPACED.match(text, end) else " "


def _line_length(text: str, end: int) -> int:
    return end - text.rfind("\n", 0, end) - 1
