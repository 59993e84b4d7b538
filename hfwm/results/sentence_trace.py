"""What `SentenceSampler` tried, sentence by sentence."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from hfwm.results.trace import Trace

Outcome = Literal["accepted", "rejected", "forced"]


@dataclass(frozen=True, slots=True)
class Candidate:
    """One drawn sentence. With the outcomes, its cluster tells which clusters the key allows.

    Attributes:
        reason: For an accepted one, "valid", "first" (it only seeds the next) or "end" (the answer
            ends here). Otherwise what it lacks: "cluster" (not one that the key allows), "margin"
            (too near the next cluster), "used" (valid, but this answer has made that step before,
            and a new one says more), "repeat" (it copies an earlier sentence) or "boundary" (it
            would move the end of the sentence before).
        cluster: None where there is too little text to place.
        margin: How much nearer it is to its cluster than to the next, in cosine.
    """

    text: str
    outcome: Outcome
    reason: str
    cluster: int | None = field(repr=False)
    margin: float | None = field(repr=False)


@dataclass(frozen=True, slots=True)
class SentenceStep:
    """The candidates for one sentence, in the order drawn. Exactly one is not rejected."""

    # The words of rejected ones tell their clusters, and so what the key rules out.
    candidates: tuple[Candidate, ...] = field(repr=False)
    previous_cluster: int | None = field(repr=False)
    # As secret as the key. Empty for the first sentence.
    valid_clusters: tuple[int, ...] = field(repr=False)

    @property
    def chosen(self) -> Candidate:
        return next(c for c in self.candidates if c.outcome != "rejected")


@dataclass(frozen=True)
class SentenceTrace(Trace):
    steps: tuple[SentenceStep, ...] = field(repr=False)

    @property
    def text(self) -> str:
        return "".join(step.chosen.text for step in self.steps)

    def steps_html(self, reveal: bool, whole: bool) -> str:
        from hfwm.results.trace_views import sentences_html

        return sentences_html(self, reveal)

    def steps_json(self, reveal: bool) -> list[dict[str, Any]]:
        return [
            {
                "text": step.chosen.text,
                "outcome": step.chosen.outcome,
                "drawn": len(step.candidates),
            }
            | (asdict(step) if reveal else {})
            for step in self.steps
        ]
