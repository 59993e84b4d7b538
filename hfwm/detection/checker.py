"""Runs one watermark's test on a batch of documents."""

import math
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import numpy as np

from hfwm.detection.cover import cover
from hfwm.detection.documents import Document
from hfwm.detection.evidence import EntropyEvidence, Evidence, PlainEvidence
from hfwm.detection.posterior import posterior
from hfwm.detection.reader import Reader, Reading
from hfwm.detection.replay import ReplayEvidence, fitted_score
from hfwm.detection.selection import Selection, select
from hfwm.detection.units import explainer, spelled
from hfwm.detection.verdicts import Verdicts, provenance
from hfwm.results.detection import Detection, Region, Unit
from hfwm.schemes.base import TokenScheme
from hfwm.schemes.gumbel import RaceScheme
from hfwm.spans import Spans
from hfwm.stats.tails import Floats
from hfwm.version import __version__

LOCALIZERS = {"posterior": posterior, "cover": cover}
CAVEAT = (
    "With so short a context, the false-positive rate of one key can be far from fpr, which is "
    "its average over keys. Measure it for your key on text of your own."
)


class Checker:
    def __init__(
        self,
        scheme: TokenScheme,
        tokenizer: Any,
        reader: Reader | None,
        test: str | None,
        fpr: float,
        index: int,
        n_tried: int,
    ) -> None:
        scheme.secret.reveal()
        self.scheme, self.tokenizer, self.fpr = scheme, tokenizer, fpr
        self.test = _choose_test(scheme, reader, test)
        self.log_tried = math.log(n_tried)
        self.spans = Spans(scheme.skip_between, tokenizer) if scheme.skip_between else None
        source = provenance(
            scheme, n_tried, _versions(self.test), tokenizer, reader.name if reader else None
        )
        caveat = CAVEAT if scheme.depends_on_key else None
        self.verdicts = Verdicts(self.test, fpr, index, caveat, source)

    def detect(self, documents: list[Document], reading: Reading | None) -> list[Detection]:
        selection, evidence = self._gather(documents, reading)
        starts, stops = selection.bounds[:-1], selection.bounds[1:]
        scores, z_scores = _totals(evidence, selection)
        log_p, some = np.zeros(len(documents)), stops > starts
        if some.any():
            log_p[some] = evidence.log_tails(scores[some], starts[some], stops[some])
        figures = zip(*(a.tolist() for a in (log_p, scores, z_scores, stops - starts)), strict=True)
        explain = explainer(documents, selection, evidence)
        return [
            self._result(document, partial(explain, index), *own)
            for index, (document, own) in enumerate(zip(documents, figures, strict=True))
        ]

    def locate(self, document: Document, reading: Reading | None, method: str) -> Detection:
        selection, evidence = self._gather([document], reading)
        log_p, regions = 0.0, tuple[Region, ...]()
        if n_scored := len(selection.rows):
            log_p, passages = LOCALIZERS[method](evidence, math.log(self.fpr) - self.log_tried)
            lasts = selection.rows[[stop - 1 for _, stop, _ in passages]]
            # The first marked token's context belongs to the passage too.
            firsts = selection.rows[[first for first, _, _ in passages]] - self.scheme.context_width
            firsts = np.maximum(firsts, np.append(0, lasts + 1)[:-1])
            starts = document.spans(firsts)[:, 0].tolist()
            ends = document.spans(lasts)[:, 1].tolist()
            own_log10_p = (self._log10(own) for _, _, own in passages)
            regions = tuple(map(Region, starts, ends, own_log10_p))
        score, z_score = (float(total[0]) for total in _totals(evidence, selection))
        explain = partial(explainer([document], selection, evidence), 0)
        return self._result(document, explain, log_p, score, z_score, n_scored, regions, method)

    def _gather(
        self, documents: list[Document], reading: Reading | None
    ) -> tuple[Selection, Evidence]:
        ids = [document.ids for document in documents]
        if reading is None:
            selection = select(self.scheme, ids, self.spans)
            return selection, PlainEvidence(self.scheme, selection)
        if self.test == "replay" and isinstance(self.scheme, RaceScheme):
            # Two tokens after one context would share their rivals' clocks.
            selection = select(self.scheme, ids, self.spans, each_context_once=True)
            return selection, ReplayEvidence(self.scheme, selection, reading)
        selection = select(self.scheme, ids, self.spans, reading.entropy)
        return selection, EntropyEvidence(self.scheme, selection, reading.entropy[selection.rows])

    def _log10(self, log_p: float) -> float:
        """Corrected for the number of watermarks tried."""
        return min(0.0, log_p + self.log_tried) / math.log(10)

    def _result(
        self,
        document: Document,
        explain: Callable[[], list[Unit]],
        log_p: float,
        score: float,
        z_score: float,
        n_scored: int,
        regions: tuple[Region, ...] = (),
        method: str | None = None,
    ) -> Detection:
        log10_p, text = self._log10(log_p), document.given
        return self.verdicts.give(
            10**log10_p,
            log10_p,
            score,
            z_score,
            n_scored,
            could_tell=n_scored >= self.scheme.min_scored,
            sha256=document.sha256,
            explain=explain,
            text=partial(spelled, document, self.tokenizer) if text is None else text,
            regions=regions,
            localizer=method,
        )


def _choose_test(scheme: TokenScheme, reader: Reader | None, test: str | None) -> str:
    has_replay = isinstance(scheme, RaceScheme)
    if test is None:
        return "plain" if reader is None else "replay" if has_replay else "entropy"
    if test != "plain" and reader is None:
        raise ValueError(f'The "{test}" test reads the text with a model: pass model=.')
    if test == "replay" and not has_replay:
        raise ValueError(f'{type(scheme).__name__} has no race to replay. Use test="entropy".')
    return test


@cache
def _versions(test: str) -> dict[str, Any]:
    versions = {"hfwm": __version__, **{n: version(n) for n in ("transformers", "tokenizers")}}
    return versions | ({"replay_score": fitted_score().version} if test == "replay" else {})


def _totals(evidence: Evidence, selection: Selection) -> tuple[Floats, Floats]:
    """Each document's score and z-score."""
    some = np.diff(selection.bounds) > 0
    sums = np.zeros((3, len(some)))
    for row, terms in zip(sums, (evidence.values, evidence.means, evidence.variances), strict=True):
        row[some] = np.add.reduceat(terms, selection.bounds[:-1][some])
    scores, means, variances = sums
    return scores, (scores - means) / np.sqrt(np.maximum(variances, 1e-12))
