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
# What a character decodes to while it lacks bytes. Some tokenizers give it for its neighbours too.
PARTIAL = "\ufffd"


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
                self.window = self._last(answer, reach)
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
        text = as_text(self.tokenizer, self.window + tokens)
        if text.endswith(PARTIAL) and not stopped:
            return None
        text = text.removesuffix(PARTIAL)
        # The end of the text closes a sentence as a blank line does. Whether the answer does end
        # there is then decided afresh, by the next sentence's first candidate.
        shown = text + "\n\n" * (tokens[-1] in self.call.end_ids)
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
        for length in range(kept - 1, 0, -1):
            if (shorter := self._decode(tokens[:length])).startswith(text[:end]):
                text, kept = shorter, length
            elif not shorter.endswith(PARTIAL):
                break
        sentence, ends_answer = text[start:end].lstrip(), stopped and kept == len(tokens)
        overhang = len(text) - end
        return Draft(
            tokens[:kept], text[self.known :], sentence, overhang, ends_answer, moves_boundary
        )

    def _last(self, answer: list[int], count: int) -> list[int]:
        """That many tokens, or up to three more, so as to begin on a whole character."""
        windows = [answer[-length:] for length in range(count, count + 4)]
        whole = (own for own in windows if not as_text(self.tokenizer, own).startswith(PARTIAL))
        return next(whole, windows[0])

    def _decode(self, tokens: list[int]) -> str:
        return as_text(self.tokenizer, self.window + tokens).removesuffix(PARTIAL)
