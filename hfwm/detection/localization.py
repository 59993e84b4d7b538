"""Searches texts for marked passages, under one p-value with the test of each whole text.

Most texts need one pass. But under `SuffixCascade` a token's context depends on where its answer
began, each passage has its own payload, and earlier text can use up a passage's contexts. So some
texts are searched in windows too, each read as a text by itself. docs/statistics.md has the proofs.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import accumulate, islice
from typing import Literal, NamedTuple

import numpy as np

from hfwm.arrays import Floats, Ids
from hfwm.detection.cover import cover
from hfwm.detection.posterior import Posterior
from hfwm.detection.selection import LIMIT, REPEAT
from hfwm.detection.statistics import Statistic
from hfwm.detection.stream_search import FEW_STREAMS, shortlists
from hfwm.prf.streams import payload_of
from hfwm.results.score import Passage, Score

type Method = Literal["posterior", "cover"]
METHODS = ("posterior", "cover")
# A text by its number in the batch, and some of its tokens.
type Window = tuple[int, slice]

# With fewer counted tokens, a passage is too large a part of the text for a search to gain.
SHORTEST_SEARCHED = 100
# A window begins every STRIDE tokens, and serves the passages that begin before the next one does.
STRIDE, WINDOW, WINDOWS_AT_ONCE = 128, 640, 256
MANY_REPEATS = 0.2
# The search's share of the false-positive rate, and the windows' share of that.
SEARCH_SHARE, WINDOWS_SHARE = 0.5, 0.75
# A search's p-value is worked out closely if it may come under this. Nor is a weaker passage shown.
WEAK = 0.02


class Frame(NamedTuple):
    """A whole text or a window, which is one of the texts of a statistic."""

    number: int  # among those texts
    text: int  # the number of the text that it is from
    first: int | None  # where in that text a window begins
    log_cost: float  # ln of the factor on its p-value


class Search:
    """Gives each score its passages, and a p-value that covers the search for them.

    Args:
        scores: What the test of each whole text found.
        streams: Every stream that a passage may be marked in.
        method: The localizer.
        log_fpr: ln of the p-value at which a text is flagged.
    """

    def __init__(
        self, scores: list[Score], streams: Ids | None, method: Method, log_fpr: float
    ) -> None:
        self.scores, self.streams, self.log_fpr = scores, streams, log_fpr
        self.is_cover = method == "cover"
        self.log_shown = max(log_fpr, min(math.log(WEAK), log_fpr + math.log(20)))
        self.found: defaultdict[int, list[Passage]] = defaultdict(list)

    def run(self, whole: Statistic, of_windows: Callable[[list[Window]], Statistic]) -> None:
        """Search the texts of `whole`. `of_windows` makes the test of parts of them."""
        # The cover tests the whole text itself.
        share, shortest = (1.0, 1) if self.is_cover else (SEARCH_SHARE, SHORTEST_SEARCHED)
        n_windows, frames = self._count_windows(whole), []
        for text, score in enumerate(self.scores):
            if score.n_scored >= (1 if n_windows[text] else shortest):
                score.log_p = 0.0 if self.is_cover else score.log_p - math.log(1 - share)
                own_share = share * (1 - WINDOWS_SHARE if n_windows[text] else 1)
                frames.append(Frame(text, text, None, -math.log(own_share)))
            elif score.log_p <= self.log_fpr:
                frames.append(Frame(text, text, None, math.inf))  # only to place the edges
        self._search(whole, frames)

        windows = ((text, at * STRIDE, n) for text, n in enumerate(n_windows) for at in range(n))
        while some := list(islice(windows, WINDOWS_AT_ONCE)):
            statistic = of_windows([(text, slice(at, at + WINDOW)) for text, at, _ in some])
            counts = np.diff(statistic.selection.bounds)
            frames = [
                Frame(number, text, first, math.log(n / WINDOWS_SHARE / share))
                for number, (text, first, n) in enumerate(some)
                if counts[number]
            ]
            self._search(statistic, frames)

        lengths = np.diff(whole.selection.starts)
        for text, score in enumerate(self.scores):
            if score.log_p <= self.log_fpr:
                score.passages = self._shown(text, int(lengths[text]), whole.scheme.context_width)

    def _count_windows(self, whole: Statistic) -> list[int]:
        lengths, reasons = np.diff(whole.selection.starts), whole.selection.count_reasons()
        needs = lengths > 2 * STRIDE
        if not whole.scheme.has_history and (
            self.streams is None or len(self.streams) <= FEW_STREAMS
        ):
            is_used_up = (reasons[:, REPEAT] > MANY_REPEATS * lengths) | (reasons[:, LIMIT] > 0)
            needs = is_used_up & (lengths > WINDOW)
        return (needs * -(-lengths // STRIDE)).tolist()

    def _search(self, statistic: Statistic, frames: list[Frame]) -> None:
        if not frames:
            return
        bounds = statistic.selection.bounds.tolist()
        runs = [slice(bounds[frame.number], bounds[frame.number + 1]) for frame in frames]
        tokens = np.concatenate([np.arange(run.start, run.stop) for run in runs])
        lengths = [run.stop - run.start for run in runs]
        columns: Iterable[Ids | None] = [None]
        if self.streams is not None:
            columns = shortlists(statistic, runs, self.streams).T
        for column in columns:
            ratios = statistic.ratios(None if column is None else column.repeat(lengths), tokens)
            streams = [None] * len(frames) if column is None else column.tolist()
            ends = accumulate(lengths)
            for frame, run, stream, end in zip(frames, runs, streams, ends, strict=True):
                self._search_frame(
                    statistic, frame, run, stream, ratios[end - (run.stop - run.start) : end]
                )

    def _search_frame(
        self, statistic: Statistic, frame: Frame, run: slice, stream: int | None, ratios: Floats
    ) -> None:
        score, selection = self.scores[frame.text], statistic.selection
        log_cost = frame.log_cost + (0 if self.streams is None else math.log(len(self.streams)))
        origin, runs = selection.starts[frame.number], list[Passage]()
        if self.is_cover:
            log_p, runs = cover(statistic, run, stream, self.log_fpr, log_cost)
        else:
            n_entries = None
            if frame.first is not None:
                n_entries = int(selection.places[run].searchsorted(origin + STRIDE))
            posterior = Posterior(statistic, run, ratios, n_entries)
            log_p = posterior.log_p(worth=min(score.log_p, math.log(WEAK)) - log_cost)
            is_flagged = frame.first is None and score.log_p <= self.log_fpr
            if posterior.may_reach(self.log_shown - log_cost) or (
                is_flagged and stream == score.stream
            ):
                runs = posterior.passages(worth=self.log_shown - log_cost)
        if log_p + log_cost < score.log_p:
            score.log_p, score.payload = log_p + log_cost, payload_of(stream)
        for start, stop, log_p, _ in runs:
            first, last = selection.places[run][[start, stop - 1]] - origin + (frame.first or 0)
            # The first marked token's context belongs to the passage too.
            start, stop = int(first) - statistic.scheme.context_width, int(last) + 1
            self.found[frame.text].append(
                Passage(start, stop, log_p + log_cost, payload_of(stream))
            )

    def _shown(self, text: int, length: int, context_width: int) -> list[Passage]:
        """The passages that stand by themselves, or else the stretch that the verdict rests on."""
        score, found = self.scores[text], self.found[text]
        # A payload names somebody, so it is held to the false-positive rate itself.
        weakest = self.log_shown if score.payload is None else self.log_fpr
        passages = _joined(
            [passage for passage in found if passage.log_p <= weakest], context_width
        )
        if len(passages) > 1:
            return passages
        parts = passages or [passage for passage in found if passage.payload == score.payload]
        start = min((passage.start for passage in parts), default=0)
        stop = max((passage.stop for passage in parts), default=length)
        if passages and passages[0].payload != score.payload:
            return passages
        return [Passage(start, stop, score.log_p, score.payload)]


def _joined(passages: list[Passage], context_width: int) -> list[Passage]:
    """In order and without overlaps. Windows overlap, so one passage can be found several times."""
    joined: list[Passage] = []
    for passage in sorted(passages, key=lambda passage: passage[:2]):
        last = joined[-1] if joined else None
        if last is None or passage.start >= last.stop:
            joined.append(passage)
        elif passage.payload == last.payload and passage.start < last.stop - context_width:
            stop, log_p = max(last.stop, passage.stop), min(last.log_p, passage.log_p)
            joined[-1] = last._replace(stop=stop, log_p=log_p)
        elif passage.stop > last.stop:
            joined.append(passage._replace(start=last.stop))
        elif passage.payload != last.payload:
            # It lies inside a passage with another payload, which it parts in two.
            joined[-1:] = [
                last._replace(stop=passage.start),
                passage,
                last._replace(start=passage.stop),
            ]
    return [passage for passage in joined if passage.stop > passage.start]
