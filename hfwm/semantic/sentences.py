"""Where sentences end. Marked text depends on these rules, so they change only with `VERSION`.

A boundary depends on nothing before its sentence, and stays when more text follows. A missed one
merely joins two sentences, the same way in generation and in detection.
"""

from functools import lru_cache

import regex

VERSION = 1
# Past the first length a sentence ends at the next space, and at the second wherever it is.
LONG, LONGEST = 400, 600

_ABBREVIATIONS = (
    "Mr|Mrs|Ms|Dr|Prof|Sr|Sra|Jr|St|Mt|Gen|Gov|Sen|Rep|Rev|Lt|Col|Capt|Sgt|Inc|Ltd|Co|Corp|No|Nr"
    "|Fig|Vol|Mme|Jan|Feb|Aug|Sept|Oct|Nov|Dec|vs|etc|cf|al|ca|pp|approx|bzw|usw|г|гг|ул|им"
)
_CLOSERS = r"""\"'”’»“)\]*_」』）】》"""
_WIDE_STOPS = "。！？｡"
_START = regex.compile(r"\S")
# A shorter piece, such as "Yes." or a heading, has too little meaning to place, and joins the next.
_ENOUGH = (
    regex.compile(r"(?:[^\p{L}\p{M}]*+.){20}"),
    regex.compile(r"(?:[^\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]*+.){8}"),
)
_BOUNDARY = regex.compile(
    # A full stop, but not that of an abbreviation, an initial, a list number or "e.g."
    rf"(?:(?<!\b(?:{_ABBREVIATIONS}|\p{{Lu}}|\.\p{{L}})|\s\d\d?)\.|[!?…؟۔।॥։።။។])[{_CLOSERS}]*+(?=\s)"
    rf"|[{_WIDE_STOPS}][{_CLOSERS}]*+(?=[^{_WIDE_STOPS}])"
    # A blank line, or a new line of Markdown. Any other may be hard wrapping.
    r"|(?<=\S)(?=[^\S\n]{0,8}\n[^\S\n]{0,16}(?:[\n#|•]|[-*+>]\s|```|\d\d?[.)]\s))"
)
_WORD_END = regex.compile(r"(?<=\S)(?=\s)")
_MARKDOWN = regex.compile(r"(?:^|(?<=\n))\s*+(?:[-+•>]|#+|\d\d?[.)])\s|[*`]")


def sentence_end(text: str, start: int = 0) -> int | None:
    """Where the first sentence from `start` on ends, or None if only more text can tell."""
    if (first := _START.search(text, start)) is None:
        return None
    start, stop = first.start(), first.start() + LONGEST
    found = [_WORD_END.search(text, min(start + LONG, len(text)), stop)]
    if (earliest := _enough(text, start, stop)) is not None:
        found.append(_BOUNDARY.search(text, earliest, stop))
    if ends := [match.end() for match in found if match]:
        return min(ends)
    return start + len(text[start:stop].rstrip()) if len(text) >= stop else None


def split(text: str) -> list[tuple[int, int]]:
    """The span of each sentence. What is left at the end is one too, if it is long enough."""
    spans, start = [], 0
    while first := _START.search(text, start):
        end = sentence_end(text, first.start())
        if end is None:
            if is_long_enough(text[first.start() :]):
                spans.append((first.start(), len(text.rstrip())))
            break
        spans.append((first.start(), end))
        start = end
    return spans


def is_long_enough(text: str) -> bool:
    """Whether a text has enough letters to be a sentence."""
    return _enough(text, 0, len(text)) is not None


@lru_cache(maxsize=4096)
def wording(sentence: str) -> str:
    """What the encoder reads: no Markdown and no layout, since copying a text often loses them."""
    return " ".join(_MARKDOWN.sub("", sentence).split())


def _enough(text: str, start: int, stop: int) -> int | None:
    matches = (pattern.match(text, start, stop) for pattern in _ENOUGH)
    return min((match.end() for match in matches if match), default=None)
