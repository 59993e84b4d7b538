"""Runs one watermark's test on a group of inputs. Each text comes out as one `Score`."""

import math
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import torch

from hfwm.arrays import Bools, Floats, Ids
from hfwm.detection.documents import Document, TokenDocument, as_sentences, as_tokens
from hfwm.detection.fitted import FittedStatistic, classifier_for, text_network
from hfwm.detection.inputs import Input
from hfwm.detection.localization import find_passages
from hfwm.detection.reader import Reader, Reading
from hfwm.detection.replay import ReplayStatistic, reading_network
from hfwm.detection.selection import REASONS, select
from hfwm.detection.statistics import EntropyStatistic, PlainStatistic, Statistic
from hfwm.detection.stream_search import best_streams
from hfwm.errors import require
from hfwm.loading import Tokenizer
from hfwm.prf.streams import payload_of
from hfwm.results.score import Score, UnitScores
from hfwm.results.units import standard_score
from hfwm.sampling.spans import Spans
from hfwm.schemes.race import RaceScheme
from hfwm.schemes.sentence_scheme import SentenceScheme
from hfwm.schemes.token_scheme import TokenScheme

TESTS = ("plain", "fitted", "entropy", "replay")
TESTS_WITH_READER = ("entropy", "replay")

Scored = list[tuple[Document, Score]]


@dataclass
class Group:
    """Inputs that are checked together. Tokenizing and reading cost most, so they are done once."""

    inputs: list[Input]
    _read: dict[int, tuple[list[TokenDocument], Reading | None]] = field(default_factory=dict)

    def read(
        self, tokenizer: Tokenizer | None, reader: Reader | None
    ) -> tuple[list[TokenDocument], Reading | None]:
        """The inputs as tokens, and what the reader, if there is one, expected at each."""
        if id(tokenizer) not in self._read:
            documents = as_tokens(self.inputs, tokenizer)
            ids, prompts = [d.ids for d in documents], [item.prompt for item in self.inputs]
            self._read[id(tokenizer)] = documents, reader.read(ids, prompts) if reader else None
        return self._read[id(tokenizer)]


class SentenceScorer:
    """Splits texts into sentences, and has a sentence scheme score them."""

    def __init__(self, scheme: SentenceScheme, tokenizer: Tokenizer | None) -> None:
        scheme.prepare()
        self.scheme, self.tokenizer, self.test = scheme, tokenizer, scheme.test_name
        self.versions = {"sentence-transformers": version("sentence-transformers")}

    def score(self, group: Group) -> Scored:
        """Score each text as a whole."""
        documents = [as_sentences(item, self.tokenizer) for item in group.inputs]
        scores = self.scheme.score_batch([document.sentences for document in documents])
        return list(zip(documents, scores, strict=True))

    def locate(self, group: Group, method: str, log_fpr: float) -> Scored:
        """Refuse to search for passages."""
        raise ValueError("A sentence mark is too faint to search for. Use detect on a passage.")


class Variant(NamedTuple):
    """One way to read a document: which of its tokens to leave out."""

    document: int
    skipped: Bools


class TokenScorer:
    """Tokenizes texts, picks the tokens that count, and adds up their evidence."""

    def __init__(
        self,
        scheme: TokenScheme,
        tokenizer: Tokenizer | None,
        reader: Reader | None,
        test: str | None,
    ) -> None:
        scheme.prepare(tokenizer)
        self.scheme, self.tokenizer, self.reader = scheme, tokenizer, reader
        self.test = self._choose_test(test)
        self.spans = Spans(scheme.skip_between, tokenizer) if scheme.skip_between else None
        self.streams = scheme.all_streams()
        self.versions: dict[str, str | int] = dict(_library_versions())
        if self.test == "fitted":
            self.versions["fitted_score"] = text_network().version
        if self.test == "replay":
            self.versions["replay_score"] = reading_network().version

    def score(self, group: Group) -> Scored:
        """Score each text as a whole."""
        documents, reading = group.read(self.tokenizer, self.reader)
        texts = [document.ids for document in documents]
        if self.spans is None:
            scores = self.score_statistic(
                self.statistic(texts, None, reading, self.scheme.max_marked)
            )
            return list(zip(documents, scores, strict=True))

        variants = _variants(self.spans, texts)
        if reading is not None:
            places = np.split(np.arange(len(reading.entropy)), np.cumsum([*map(len, texts)]))
            reading = reading[np.concatenate([places[v.document] for v in variants])]
        skipped = np.concatenate([v.skipped for v in variants])
        statistic = self.statistic([texts[v.document] for v in variants], skipped, reading)
        rivals: list[list[Score]] = [[] for _ in documents]
        for variant, score in zip(variants, self.score_statistic(statistic), strict=True):
            rivals[variant.document].append(score)
        return list(zip(documents, map(_best_of, rivals), strict=True))

    def locate(self, group: Group, method: str, log_fpr: float) -> Scored:
        """Search the only text for marked passages. The score's p-value covers the search."""
        [document], reading = group.read(self.tokenizer, self.reader)
        ids, skipped = document.ids, self.skipped([document.ids])

        def of_window(window: slice) -> Statistic:
            part = None if skipped is None else skipped[window]
            return self.statistic([ids[window]], part, reading and reading[window])

        whole = of_window(slice(None))
        [score] = self.score_statistic(whole, with_p_values=False)
        if score.n_scored:
            found = find_passages(whole, of_window, self.streams, method, log_fpr)
            score.log_p, score.passages = found
        if score.passages:
            score.payload = min(score.passages, key=lambda passage: passage.log_p).payload
        return [(document, score)]

    def skipped(self, texts: list[Ids]) -> Bools | None:
        """[all tokens], true in the spans of `skip_between` that open and close in their text."""
        if self.spans is None:
            return None
        return np.concatenate([self.spans.closed(torch.from_numpy(ids))[0] for ids in texts])

    def statistic(
        self,
        texts: list[Ids],
        skipped: Bools | None,
        reading: Reading | None,
        limit: int | None = None,
    ) -> Statistic:
        """Pick the tokens that count, and fix how each is scored. The key plays no part yet."""
        scheme, test = self.scheme, self.test
        entropy = None if reading is None else reading.entropy
        # Under replay, two tokens after one context would share their rivals' PRF values.
        once = test == "replay"
        selection = select(scheme, texts, skipped, entropy, each_context_once=once, limit=limit)
        if test == "entropy" and entropy is not None:
            return EntropyStatistic(scheme, selection, entropy[selection.places])
        if test == "plain" or not isinstance(scheme, RaceScheme):
            return PlainStatistic(scheme, selection)
        if reading is None:
            return FittedStatistic(
                scheme, selection, classifier_for(self.tokenizer).classes(selection)
            )
        surprise = classifier_for(self.tokenizer).surprise(selection) if self.tokenizer else None
        return ReplayStatistic(scheme, selection, reading, surprise)

    def score_statistic(self, statistic: Statistic, with_p_values: bool = True) -> list[Score]:
        """Look at the PRF values, in every stream, and add up each text's scores."""
        selection, bounds = statistic.selection, statistic.selection.bounds
        counts = np.diff(bounds)
        if self.streams is None:
            streams, values = [None] * len(counts), statistic.values(None, slice(None))
        else:
            best, values = best_streams(statistic, self.streams)
            streams = best.tolist()

        terms = values, statistic.means, statistic.variances
        totals, means, variances = map(selection.sum_by_text, terms)
        log_p: Floats = np.zeros(len(counts))
        if with_p_values and (some := counts > 0).any():
            log_p[some] = statistic.log_tails(totals[some], bounds[:-1][some], bounds[1:][some])
            log_p += 0 if self.streams is None else math.log(len(self.streams))

        starts, bounds = selection.starts.tolist(), bounds.tolist()
        columns = log_p, totals, standard_score(totals - means, variances), counts
        scores = list(map(Score, *(column.tolist() for column in columns)))
        for at, score in enumerate(scores):
            # Copies, so that a result which is kept does not keep its whole batch alive.
            codes = selection.reason_codes[starts[at] : starts[at + 1]].copy()
            run = slice(bounds[at], bounds[at + 1])
            score.units = UnitScores(codes, REASONS, *[term[run].copy() for term in terms])
            score.best_log_p = -math.inf if score.n_scored >= self.scheme.min_scored else 0.0
            score.payload = payload_of(streams[at])
        return scores

    def _choose_test(self, test: str | None) -> str:
        possible = [t for t in self.scheme.tests if self.reader or t not in TESTS_WITH_READER]
        if self.tokenizer is None:
            require(
                test != "fitted",
                'The "fitted" test looks at how tokens are spelled: pass the tokenizer.',
            )
            possible = [t for t in possible if t != "fitted"]
        require(
            test not in TESTS_WITH_READER or self.reader,
            f'The "{test}" test reads the text with a model: pass model=.',
        )
        require(
            test in (None, *possible),
            f'{self.scheme.title} has no race, which that test needs. Use test="{possible[-1]}".',
        )
        return test or possible[-1]


def _variants(spans: Spans, texts: list[Ids]) -> list[Variant]:
    """A closer without an opener may end a span that the prompt opened, or may be a stray one."""
    variants = []
    for index, ids in enumerate(texts):
        closed, maybe_skipped = spans.closed(torch.from_numpy(ids))
        variants.append(Variant(index, closed.numpy()))
        if maybe_skipped:
            variants.append(Variant(index, closed.numpy() | (np.arange(len(ids)) < maybe_skipped)))
    return variants


def _best_of(scores: list[Score]) -> Score:
    best = min(scores, key=lambda score: score.log_p)
    best.log_p += math.log(len(scores))
    return best


@cache
def _library_versions() -> tuple[tuple[str, str], ...]:
    return tuple((name, version(name)) for name in ("transformers", "tokenizers"))
