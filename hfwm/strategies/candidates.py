"""Samples candidates for an answer's next sentence, and cuts them where the detector will."""

from collections.abc import Callable, Iterator

from hfwm.hook.batch import Batch
from hfwm.hook.strategy_call import StrategyCall
from hfwm.loading import Tokenizer
from hfwm.results.sentence_trace import Candidate
from hfwm.semantic.sentences import is_long_enough, sentence_end
from hfwm.strategies.decoding import Decoding
from hfwm.vocabulary import PARTIAL_CHARACTER, decode

# Tokens decoded ahead of a sentence, since a token's text can depend on those before it.
LEAD_IN = 8


class CandidateSource:
    """Where a sentence scheme gets the candidates for one sentence.

    Attributes:
        batch_size: How many candidates are best sampled side by side.
        report: Shows a judged candidate to the user's `on_candidate` before the step is over.
    """

    def __init__(
        self,
        call: StrategyCall,
        prefix: Batch,
        cutter: "SentenceCutter",
        batch_size: int,
        report: Callable[[Candidate], object],
    ) -> None:
        self.batch_size, self.report = batch_size, report
        self._call, self._prefix, self._cutter = call, prefix, cutter
        self._visited: set[tuple[int, ...]] = set()

    def sample(self, count: int) -> list[Candidate]:
        """Sample this many candidates, independently of one another."""
        sizes = [min(self.batch_size, count - done) for done in range(0, count, self.batch_size)]
        return [candidate for size in sizes for candidate in self.sample_until_accepted(size, list)]

    def sample_until_accepted(
        self, count: int, judge: Callable[[list[Candidate]], list[Candidate]]
    ) -> Iterator[Candidate]:
        """Sample candidates side by side, and stop work on those behind one that is accepted.

        Args:
            count: How many to start.
            judge: Fills in the outcome of the candidates that have just been finished.

        Yields:
            Judged candidates in the order started. Taking the first to finish would favour short
            sentences.
        """
        decoding = Decoding(self._call, self._prefix.branch(count))
        judged: dict[int, Candidate] = {}
        turn = 0
        while live := decoding.live:
            decoding.step(self._call.sampler(decoding.batch, unmarked=self._retracing(decoding)))
            cuts = {r: self._cutter.cut(decoding.answers[r], r in decoding.ended) for r in live}
            if not (finished := {row: cut for row, cut in cuts.items() if cut}):
                continue
            judged.update(zip(finished, judge(list(finished.values())), strict=True))
            if accepted := [row for row, c in judged.items() if c.outcome == "accepted"]:
                decoding.drop(range(min(accepted), count))
            while turn in judged:
                yield judged[turn]
                turn += 1
            decoding.drop(finished)

    def _retracing(self, decoding: Decoding) -> list[int]:
        """The rows that stand where another candidate has stood, and so go without a token mark.

        Its PRF values would send them the same way again, and all candidates would be copies.
        """
        marking = self._call.sampler.marking
        if marking is None or not marking.scheme.needs_sampling:
            return []
        places = []
        for place, row in enumerate(decoding.live):
            path = tuple(decoding.answers[row])
            if path in self._visited:
                places.append(place)
            self._visited.add(path)
        return places


class SentenceCutter:
    """Tells when the tokens that follow an answer hold a whole sentence.

    Text is decoded from a window that holds the previous sentence, so that a step costs the same
    however long the answer is. Positions are characters of that window's text.
    """

    def __init__(
        self, tokenizer: Tokenizer, end_ids: set[int], answer: list[int], previous: Candidate | None
    ) -> None:
        self.tokenizer, self.end_ids = tokenizer, end_ids
        self.window: list[int] = []
        self.previous_start = self.previous_end = self.window_length = 0
        if previous is None or previous.sentence is None:
            return
        reach = len(previous.ids) + LEAD_IN
        while True:
            self.window = self._last_tokens(answer, reach)
            self.window_length = len(self._decode([]))
            self.previous_end = self.window_length - previous.overhang
            self.previous_start = self.previous_end - len(previous.sentence)
            if self.previous_start > 0 or reach >= len(answer):
                return
            reach *= 2

    def cut(self, tokens: list[int], has_ended: bool) -> Candidate | None:
        """The candidate, once these tokens show where its sentence ends."""
        text = decode(self.tokenizer, self.window + tokens)
        if text.endswith(PARTIAL_CHARACTER) and not has_ended:
            return None
        text = text.removesuffix(PARTIAL_CHARACTER)

        # The end of the text closes a sentence as a blank line does. Whether the answer does end
        # there is then decided afresh, by the candidates for the next sentence.
        closed = text + "\n\n" * (tokens[-1] in self.end_ids)
        start, end = self.previous_start, sentence_end(closed, self.previous_start)
        moves_boundary = bool(self.window) and end not in (None, self.previous_end)
        if self.window and end == self.previous_end:
            start, end = end, sentence_end(closed, end)
        elif end is None:
            start = self.previous_end

        if end is None:
            if not has_ended:
                return None
            rest = text[start:].strip() if is_long_enough(text[start:]) else None
            return Candidate(text[self.window_length :], rest, tuple(tokens), ends_answer=True)

        # What came after the sentence only showed that it was over, and is given back.
        kept = len(tokens)
        for length in range(kept - 1, 0, -1):
            if (shorter := self._decode(tokens[:length])).startswith(text[:end]):
                text, kept = shorter, length
            elif not shorter.endswith(PARTIAL_CHARACTER):
                break
        return Candidate(
            text[self.window_length :],
            text[start:end].lstrip(),
            tuple(tokens[:kept]),
            ends_answer=has_ended and kept == len(tokens),
            moves_boundary=moves_boundary,
            overhang=len(text) - end,
        )

    def _last_tokens(self, answer: list[int], count: int) -> list[int]:
        """That many tokens, or up to three more, so as to begin on a whole character."""
        windows = [answer[-length:] for length in range(count, count + 4)]
        whole = (w for w in windows if not decode(self.tokenizer, w).startswith(PARTIAL_CHARACTER))
        return next(whole, windows[0])

    def _decode(self, tokens: list[int]) -> str:
        return decode(self.tokenizer, self.window + tokens).removesuffix(PARTIAL_CHARACTER)
