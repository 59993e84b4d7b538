"""Runs one watermark's test on a group of inputs. Each text comes out as one `Score`."""

import math
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from hfwm.arrays import Bools, Floats, Ids
from hfwm.detection.boilerplate import Boilerplate, word_ids
from hfwm.detection.documents import Document, TokenDocument, as_sentences, as_tokens
from hfwm.detection.doubts import doubts
from hfwm.detection.fitted import FittedStatistic, classifier_for, text_network
from hfwm.detection.inputs import Input
from hfwm.detection.localization import Method, Search, Window
from hfwm.detection.reader import Reader, Reading
from hfwm.detection.replay import ReplayStatistic, reading_network
from hfwm.detection.selection import REASONS, select
from hfwm.detection.statistics import EntropyStatistic, PlainStatistic, Statistic
from hfwm.detection.stream_search import best_of_many, best_streams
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
    """Inputs that are checked together. Tokenizing and reading cost most, so they are done once.

    Attributes:
        method: If given, passages are searched for by this localizer.
        log_fpr: ln of the p-value at which one watermark's passages are wanted.
        boilerplate: Wording that is not scored.
    """

    inputs: list[Input]
    method: Method | None = None
    log_fpr: float = 0.0
    boilerplate: Boilerplate | None = None
    _forms: dict[int, list[list[TokenDocument]]] = field(default_factory=dict)
    _readings: dict[int, Reading] = field(default_factory=dict)

    def forms(self, tokenizer: Tokenizer | None) -> list[list[TokenDocument]]:
        """The forms of each input, as tokens."""
        if id(tokenizer) not in self._forms:
            self._forms[id(tokenizer)] = as_tokens(self.inputs, tokenizer)
        return self._forms[id(tokenizer)]

    def reading(self, tokenizer: Tokenizer | None, reader: Reader) -> Reading:
        """What the reader expected at each token of all those."""
        if id(tokenizer) not in self._readings:
            pairs = list(zip(self.inputs, self.forms(tokenizer), strict=True))
            ids = [document.ids for _, forms in pairs for document in forms]
            prompts = [item.prompt for item, forms in pairs for _ in forms]
            self._readings[id(tokenizer)] = reader.read(ids, prompts)
        return self._readings[id(tokenizer)]


class SentenceScorer:
    """Splits texts into sentences, and has a sentence scheme score them."""

    def __init__(self, scheme: SentenceScheme, tokenizer: Tokenizer | None) -> None:
        scheme.prepare()
        self.scheme, self.tokenizer, self.test = scheme, tokenizer, scheme.test_name
        self.versions = {"sentence-transformers": version("sentence-transformers")}

    def score(self, group: Group) -> Scored:
        """Score each text as a whole. A sentence mark is too faint to search for."""
        forms = [as_sentences(item, self.tokenizer, group.boilerplate) for item in group.inputs]
        scores = iter(self.scheme.score_batch([d.sentences for each in forms for d in each]))
        return [_best_form([(d, next(scores)) for d in each], group.log_fpr) for each in forms]

    def wording(self, group: Group) -> list[list[Ids]]:
        """The words of each sentence of each input."""
        forms = (as_sentences(item, self.tokenizer) for item in group.inputs)
        return [[word_ids(s) for document in each for s in document.sentences] for each in forms]


class Variant(NamedTuple):
    """One way to read a document: which of its tokens to leave out."""

    document: int
    skipped: Bools | None
    log_cost: float = 0.0  # ln of the number of ways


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
        """Score each text as a whole, and search it for passages if the group says how."""
        forms = group.forms(self.tokenizer)
        texts = [document.ids for each in forms for document in each]
        reading = group.reading(self.tokenizer, self.reader) if self.reader else None
        variants, starts = _variants(self.spans, texts), [0, *accumulate(map(len, texts))]

        def reading_of(windows: list[Window]) -> Reading | None:
            parts = ((variants[number].document, part) for number, part in windows)
            places = (starts[at] + np.arange(*part.indices(len(texts[at]))) for at, part in parts)
            return reading and reading[np.concatenate([*places])]

        def statistic_of(windows: list[Window], limit: int | None = None) -> Statistic:
            parts = [(variants[number], part) for number, part in windows]
            skipped = [v.skipped[part] for v, part in parts if v.skipped is not None]
            return self.statistic(
                [texts[v.document][part] for v, part in parts],
                np.concatenate(skipped) if skipped else None,
                reading_of(windows),
                limit,
                group.boilerplate,
            )

        wholes = [(number, slice(None)) for number in range(len(variants))]
        whole = statistic_of(wholes, self.scheme.max_marked)
        scores = self.score_statistic(whole)
        nats = self.scheme.payload_bits * math.log(2) - group.log_fpr
        found = doubts(whole.selection, self.tokenizer, reading_of(wholes), nats)
        for score, doubt in zip(scores, found, strict=True):
            score.doubt = doubt
        if group.method:
            Search(scores, self.streams, group.method, group.log_fpr).run(whole, statistic_of)

        best: dict[int, Score] = {}
        for variant, score in zip(variants, scores, strict=True):
            score.pay(variant.log_cost)
            if score.log_p < best.setdefault(variant.document, score).log_p:
                best[variant.document] = score
        in_order = iter(best.values())
        return [_best_form([(d, next(in_order)) for d in each], group.log_fpr) for each in forms]

    def wording(self, group: Group) -> list[list[Ids]]:
        """The tokens of each form of each input."""
        return [[document.ids for document in each] for each in group.forms(self.tokenizer)]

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
        boilerplate: Boilerplate | None = None,
    ) -> Statistic:
        """Pick the tokens that count, and fix how each is scored. The key plays no part yet."""
        scheme, test = self.scheme, self.test
        entropy = None if reading is None else reading.entropy
        # Under replay, two tokens after one context would share their rivals' PRF values.
        once = test == "replay"
        shared = boilerplate.covers(texts) if boilerplate else None
        selection = select(
            scheme, texts, skipped, entropy, each_context_once=once, limit=limit, shared=shared
        )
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

    def score_statistic(self, statistic: Statistic) -> list[Score]:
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
        z_scores = standard_score(totals - means, variances)
        if self.streams is not None:
            z_scores = best_of_many(z_scores, len(self.streams))
        if (some := counts > 0).any():
            log_p[some] = statistic.log_tails(totals[some], bounds[:-1][some], bounds[1:][some])
            log_p += 0 if self.streams is None else math.log(len(self.streams))

        starts, bounds = selection.starts.tolist(), bounds.tolist()
        columns = log_p, totals, z_scores, counts
        scores = list(map(Score, *(column.tolist() for column in columns)))
        for at, score in enumerate(scores):
            # Copies, so that a result which is kept does not keep its whole batch alive.
            codes = selection.reason_codes[starts[at] : starts[at + 1]].copy()
            run = slice(bounds[at], bounds[at + 1])
            score.units = UnitScores(codes, REASONS, *[term[run].copy() for term in terms])
            score.best_log_p = -math.inf if score.n_scored >= self.scheme.min_scored else 0.0
            score.stream, score.payload = streams[at], payload_of(streams[at])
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
            f"{self.scheme.title} has only these tests: {', '.join(self.scheme.tests)}.",
        )
        return test or possible[-1]


def _variants(spans: Spans | None, texts: list[Ids]) -> list[Variant]:
    """A closer without an opener may end a span that the prompt opened, or may be a stray one."""
    if spans is None:
        return [Variant(index, None) for index in range(len(texts))]
    variants = []
    for index, ids in enumerate(texts):
        closed, maybe_skipped = spans.closed(torch.from_numpy(ids))
        ways = [closed.numpy()]
        if maybe_skipped:
            ways.append(closed.numpy() | (np.arange(len(ids)) < maybe_skipped))
        variants += [Variant(index, skipped, math.log(len(ways))) for skipped in ways]
    return variants


def _best_form(forms: Scored, log_fpr: float) -> tuple[Document, Score]:
    """The first form has twice the share of the false-positive rate that each other one has."""
    if len(forms) == 1:
        return forms[0]
    for number, (_, score) in enumerate(forms):
        score.pay(math.log((len(forms) + 1) / (1 if number else 2)))
    # A file's source is mostly markup, which must not pass for text that was checked in vain.
    text = forms[0][0].display_text()
    eligible = (f for f in forms if f[0].display_text() == text or f[1].log_p <= log_fpr)
    return min(eligible, key=lambda form: min(form[1].log_p, 0))


@cache
def _library_versions() -> tuple[tuple[str, str], ...]:
    return tuple((name, version(name)) for name in ("transformers", "tokenizers"))
