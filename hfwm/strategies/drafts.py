"""Draws candidates for an answer's next sentence, and cuts them where the detector will."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hfwm.hook.call import Call
from hfwm.hook.rows import Rows
from hfwm.semantic.sentences import is_long_enough, sentence_end
from hfwm.strategies.decoding import Decoding
from hfwm.vocabulary import as_text

# Tokens decoded ahead of a sentence, since a token's text can depend on those before it.
LEAD_IN = 8


@dataclass(frozen=True)
class Draft:
    tokens: list[int]
    text: str  # what those tokens add to the answer
    sentence: str | None  # None for an ending that is too short to be one
    overhang: int  # how many characters of the last token lie past the sentence's end
    ends_answer: bool
    moves_boundary: bool  # it joins the sentence before, and `sentence` holds both


class Drafts:
    """The candidates for one sentence, in the order drawn. `previous` is the last one taken."""

    def __init__(
        self, call: Call, tokenizer: Any, answer: list[int], previous: Draft | None
    ) -> None:
        self.call, self.tokenizer = call, tokenizer
        # Text is decoded from a window that holds the sentence before, so each step costs the same.
        self.window: list[int] = []
        self.start = self.boundary = self.known = 0
        if previous is not None and previous.sentence is not None:
            reach = len(previous.tokens) + LEAD_IN
            while True:
                self.window = answer[-reach:]
                self.known = len(self._decode([]))
                self.boundary = self.known - previous.overhang
                self.start = self.boundary - len(previous.sentence)
                if self.start > 0 or reach >= len(answer):
                    break
                reach *= 2
        self.tried: set[tuple[int, ...]] = set()

    def draw(self, rows: Rows) -> Iterator[tuple[Decoding, dict[int, Draft]]]:
        """One round. After each step at which rows finish, yields those rows' drafts."""
        decoding = Decoding(self.call, rows)
        while live := decoding.live:
            decoding.step(self.call.draw(rows, unmarked=self._retracing(decoding)))
            cuts = {row: self._cut(decoding.answers[row], row in decoding.stopped) for row in live}
            if finished := {row: draft for row, draft in cuts.items() if draft}:
                yield decoding, finished
                decoding.drop(finished)

    def _retracing(self, decoding: Decoding) -> list[int]:
        """The rows that stand where another candidate has stood.

        A keyed draw would send them the same way again, and all candidates would be copies.
        """
        marker = self.call.draw.marker
        if marker is None or not marker.scheme.needs_sampling:
            return []
        places = []
        for place, row in enumerate(decoding.live):
            path = tuple(decoding.answers[row])
            if path in self.tried:
                places.append(place)
            self.tried.add(path)
        return places

    def _cut(self, tokens: list[int], stopped: bool) -> Draft | None:
        """The draft, once these tokens show where its sentence ends."""
        text = self._decode(tokens)
        # The end of the text closes a sentence as a space does. Whether the answer does end
        # there is then decided afresh, by the next sentence's first candidate.
        shown = text + " " * (tokens[-1] in self.call.end_ids)
        start, end = self.start, sentence_end(shown, self.start)
        moves_boundary = bool(self.window) and end not in (None, self.boundary)
        if self.window and end == self.boundary:
            start, end = end, sentence_end(shown, end)
        elif end is None:
            start = self.boundary
        if end is None:
            if not stopped:
                return None
            rest = text[start:].strip() if is_long_enough(text[start:]) else None
            return Draft(list(tokens), text[self.known :], rest, 0, True, False)
        # What came after the sentence only showed that it was over.
        kept = len(tokens)
        while kept > 1 and (shorter := self._decode(tokens[: kept - 1])).startswith(text[:end]):
            text, kept = shorter, kept - 1
        sentence, ends_answer = text[start:end].lstrip(), stopped and kept == len(tokens)
        overhang = len(text) - end
        return Draft(
            tokens[:kept], text[self.known :], sentence, overhang, ends_answer, moves_boundary
        )

    def _decode(self, tokens: list[int]) -> str:
        # A character that is still missing bytes may yet turn out to be anything.
        return as_text(self.tokenizer, self.window + tokens).removesuffix("\ufffd")
