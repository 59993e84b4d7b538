"""The stages of k-SemStamp. Each draws one side of the screen."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from hfwm.microscope.study import Side
from hfwm.results.detection import Detection
from hfwm.results.detection_view import WHY_NOT, curve, verdict
from hfwm.results.page import table
from hfwm.results.painting import legend
from hfwm.results.sentence_trace import Candidate
from hfwm.results.trace_views import candidate_row, sentence_row, sentences_html

IN_SIGHT = 12


def _sentences(result: Detection) -> list[str]:
    return ["".join(result.text[unit.start : unit.end]) for unit in result.units]


def key(side: Side) -> str:
    """The key's table of allowed steps, with this answer's steps entered in it."""
    sentences = _sentences(side.result())
    clusters = side.wm.clusters(sentences)[0].tolist()
    valid, names = side.wm.valid, range(len(side.wm.valid))
    visits = defaultdict(list)
    for number, step in enumerate(pairwise(clusters), 2):
        visits[step].append(str(number))

    def cell(before: int, after: int) -> str:
        numbers = " ".join(visits[before, after])
        style = "allowed" if valid[before, after] else "same" * (before == after)
        return f'<span class="cell {style}">{numbers}</span>'

    rows = ([f"after {before}", *(cell(before, after) for after in names)] for before in names)
    parts = [
        f'<div class="clusters">{table(["Cluster", *map(str, names)], rows)}</div>',
        legend({"s2": "the key allows it next", "": "Numbers are this answer's sentences."}),
    ]
    for index, (text, cluster) in enumerate(zip(sentences, clusters, strict=True)):
        allowed = " or ".join(map(str, valid[cluster].nonzero()[0]))
        note = f"Cluster {cluster}. The key allows {allowed} next."
        is_valid = index and valid[clusters[index - 1], cluster]
        parts.append(sentence_row(str(index + 1), text, note, "accepted" if is_valid else ""))
    return "".join(parts)


def sampling(side: Side) -> str:
    if not side.is_baseline:
        return sentences_html(side.trace, reveal=True)
    return "".join(
        f"<h3>Sentence {number}: 1 drawn</h3>"
        + sentence_row("✓", text, "Taken as it came, since there is no key", "")
        for number, text in enumerate(_sentences(side.result()), 1)
    )


def feed(candidates: Sequence[Candidate]) -> str:
    """The sentences taken so far, and the latest candidates."""
    recent = len(candidates) - IN_SIGHT
    shown = (c for at, c in enumerate(candidates) if c.outcome != "rejected" or at >= recent)
    return "".join(candidate_row(candidate, reveal=True) for candidate in shown)


def by_verdict(result: Detection) -> str:
    rows = []
    for unit, text in zip(result.units, _sentences(result), strict=True):
        if unit.reason:
            rows.append(sentence_row("–", text, f"Not scored: {WHY_NOT[unit.reason]}", "unscored"))
        elif unit.evidence:
            rows.append(sentence_row("✓", text, "In a cluster that the key allows", "accepted"))
        else:
            rows.append(sentence_row("✗", text, "In a cluster that the key does not allow", ""))
    return verdict(result) + "".join(rows) + curve(result, reveal=True)
