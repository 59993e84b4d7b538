"""The stages of a scheme that marks sentence by sentence."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

from hfwm.microscope.checker import ClusterScheme
from hfwm.microscope.sides import Side
from hfwm.results.detection import Detection
from hfwm.results.sentence_trace import SentenceTrace
from hfwm.results.shading import evidence_curve, why_not_scored
from hfwm.results.units import Unit
from hfwm.semantic.sentences import split
from hfwm.views.rendering import render

EXAMPLES_PER_CLUSTER = 2


@dataclass(frozen=True)
class SentenceStages:
    """Draws one side of the screen."""

    side: Side

    def key(self) -> str:
        """What the key makes of each sentence of the answer."""
        checker, trace = self.side.checker, self.side.answer.trace
        if checker.watermark.mechanism == "clusters":
            return self._cluster_key()
        requests = [s.explanation for s in trace.steps] if isinstance(trace, SentenceTrace) else []
        sentences = _scored_sentences(checker.check(trace.text))
        return render("microscope/sentence_key.html", sentences=sentences, requests=requests)

    def sampling(self) -> str:
        """Every sentence's candidates."""
        trace = self.side.answer.trace
        if isinstance(trace, SentenceTrace):
            return render("microscope/candidates.html", steps=trace.steps)
        return render("microscope/plain_sentences.html", sentences=_sentences(trace.text))

    def result(self, result: Detection) -> str:
        """The verdict on a text, and the evidence sentence by sentence."""
        return render(
            "microscope/sentence_result.html",
            result=result,
            sentences=_scored_sentences(result),
            by_cluster=self.side.checker.watermark.mechanism == "clusters",
            curve=evidence_curve(result, reveal=True) if result.has_units else None,
        )

    def cluster_examples(self) -> list[list[str]]:
        """For each cluster, those sentences of the run that lie deepest inside it."""
        wm = cast(ClusterScheme, self.side.checker.watermark)
        steps = cast(SentenceTrace, self.side.marked.trace).steps
        candidates = [c.sentence for step in steps for c in step.candidates if c.sentence]
        sentences = list(dict.fromkeys(_sentences(self.side.baseline.trace.text) + candidates))
        clusters, margins = wm.clusters(sentences)
        examples: list[list[str]] = [[] for _ in wm.valid]
        for index in (-margins).argsort(kind="stable"):
            examples[clusters[index]].append(sentences[index])
        return [found[:EXAMPLES_PER_CLUSTER] for found in examples]

    def _cluster_key(self) -> str:
        """The key's table of allowed steps, with this answer's steps entered in it."""
        wm = cast(ClusterScheme, self.side.checker.watermark)
        sentences = _sentences(self.side.answer.trace.text)
        clusters = wm.clusters(sentences)[0].tolist()
        visits = defaultdict(list)
        for number, step in enumerate(pairwise(clusters), 2):
            visits[step].append(number)
        return render(
            "microscope/cluster_key.html",
            allowed=[row.nonzero()[0].tolist() for row in wm.valid],
            visits=visits,
            sentences=list(zip(sentences, clusters, strict=True)),
        )


def _sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in split(text)]


def _scored_sentences(result: Detection) -> list[tuple[str, Unit, str | None]]:
    """Each sentence with its unit, and why it is not scored. A scheme need not give units."""
    return [
        ("".join(result.text[u.start : u.end]), u, u.reason and why_not_scored(u.reason))
        for u in (result.units if result.has_units else ())
    ]
