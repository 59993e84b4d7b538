"""Runs k-SemStamp's test on a batch of texts."""

import math
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from hfwm.detection.documents import encode, prepare
from hfwm.detection.inputs import Source
from hfwm.detection.units import lay_out
from hfwm.detection.verdicts import Verdicts, provenance
from hfwm.results.detection import Detection, Unit
from hfwm.schemes.base import Ids
from hfwm.schemes.ksemstamp import KSemStamp
from hfwm.semantic.sentences import split
from hfwm.stats.subsets import table_law
from hfwm.version import __version__
from hfwm.vocabulary import as_text

MIN_SCORED = 3
CAVEAT = (
    "A key has so few valid steps that its own false-positive rate can be far from fpr, which is "
    "the average over keys. Measure it for your key on text of your own."
)


class SentenceChecker:
    def __init__(
        self, scheme: KSemStamp, tokenizer: Any, fpr: float, index: int, n_tried: int
    ) -> None:
        self.scheme, self.tokenizer = scheme.ready(), tokenizer
        self.fpr, self.n_tried = fpr, n_tried
        versions = {"hfwm": __version__, "sentence-transformers": version("sentence-transformers")}
        source = provenance(scheme, n_tried, versions)
        self.verdicts = Verdicts("exact", fpr, index, CAVEAT, source, unit="sentence")

    def detect(self, sources: list[Source]) -> list[Detection]:
        sources = [self._as_text(item) for item in sources]
        digests, texts = zip(*(prepare(item, self.tokenizer) for item in sources), strict=True)
        spans = [np.array(split(cleaned.text), int).reshape(-1, 2) for cleaned in texts]
        clusters, _ = self.scheme.clusters(
            [cleaned.text[a:b] for cleaned, own in zip(texts, spans, strict=True) for a, b in own]
        )
        paths = np.split(clusters, np.cumsum([len(own) for own in spans])[:-1])
        spans = [cleaned.original_spans(own) for cleaned, own in zip(texts, spans, strict=True)]
        given = [str(item.content) for item in sources]
        return list(map(self.result, paths, given, spans, digests))

    def result(self, clusters: Ids, text: str = "", spans: Any = (), sha256: str = "") -> Detection:
        """The test of one text, from its sentences' clusters."""
        scheme, steps = self.scheme, (clusters[:-1], clusters[1:])
        counted = scheme.eligible[steps]
        hits = scheme.valid[steps][counted]
        score, n_scored = int(hits.sum()), len(hits)
        # Steps repeat, so the count is not binomial. Given the table of steps, though, each row
        # has its own random valid set.
        table = np.zeros(scheme.eligible.shape, int)
        np.add.at(table, steps, 1)
        law = table_law(table[scheme.eligible].reshape(len(table), -1).tolist(), scheme.n_valid)
        p_value = min(1.0, self.n_tried * float(law[score:].sum() / law.sum()))

        chance = scheme.n_valid / scheme.eligible[0].sum()
        variance = n_scored * chance * (1 - chance)  # the paper's, as if steps never repeated
        if scheme.rule != "paper":
            variance = law @ (np.arange(len(law)) - n_scored * chance) ** 2
        return self.verdicts.give(
            p_value,
            math.log10(p_value),
            float(score),
            float((score - n_scored * chance) / math.sqrt(max(variance, 1e-12))),
            n_scored,
            could_tell=n_scored >= MIN_SCORED and self.n_tried * law[-1] <= self.fpr,
            sha256=sha256,
            explain=partial(_units, spans, counted, hits, chance, variance),
            text=text,
        )

    def _as_text(self, item: Source) -> Source:
        if isinstance(item.content, str) and not isinstance(item.prompt, tuple):
            return item
        if self.tokenizer is None:
            raise ValueError("KSemStamp reads text. Pass text, or a tokenizer to decode ids with.")
        if isinstance(item.content, str):
            return item
        return Source(as_text(self.tokenizer, encode([item], self.tokenizer)[0].ids.tolist()))


def _units(spans: Ids, counted: Any, hits: Any, chance: float, variance: float) -> list[Unit]:
    reasons = ["first", *(None if counts else "same cluster" for counts in counted)][: len(spans)]
    each = np.ones(len(hits))
    return lay_out(spans, reasons, hits * each, chance * each, variance * each / each.sum())
