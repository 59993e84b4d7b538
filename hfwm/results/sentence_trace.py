"""What `SentenceSampler` tried, sentence by sentence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from hfwm.results.trace import Trace
from hfwm.secrecy import Json
from hfwm.views.rendering import render

Outcome = Literal["accepted", "rejected", "forced"]


@dataclass(frozen=True, slots=True)
class Candidate:
    """One sampled continuation of an answer, up to the end of its next sentence.

    The sampler fills in the fields up to `overhang`, and the scheme the rest. Together with the
    outcomes, the scheme's fields tell what the key prefers, so they are as secret as the key.

    Attributes:
        text: What it would add to the answer.
        sentence: The sentence as the detector will cut it. None for an ending too short to be one.
        ids: Its tokens.
        ends_answer: Whether the answer stops with it.
        moves_boundary: Whether it joins the sentence before, so that `sentence` holds both.
        overhang: How many characters of its last token lie past the end of the sentence.
        outcome: "forced" means that it was taken although it does not carry the mark.
        reason: One word for why it had that outcome.
        explanation: The same for people to read.
        details: What the scheme measured of it, such as its cluster.
    """

    text: str
    sentence: str | None = field(default=None, repr=False)
    ids: tuple[int, ...] = field(default=(), repr=False)
    ends_answer: bool = field(default=False, repr=False)
    moves_boundary: bool = field(default=False, repr=False)
    overhang: int = field(default=0, repr=False)
    outcome: Outcome = "rejected"
    reason: str = ""
    explanation: str = field(default="", repr=False)
    details: Mapping[str, Json] = field(default_factory=dict, repr=False, hash=False)


@dataclass(frozen=True, slots=True)
class SentenceStep:
    """How one sentence was chosen. A sentence scheme's `choose` returns it.

    Attributes:
        candidates: In the order sampled. Exactly one is not rejected.
        explanation: What the key asked for at this step, for people to read.
        details: The same as data. Both are as secret as the key.

    Example:
        >>> from hfwm.results.sentence_trace import Candidate
        >>> hfwm.SentenceStep.choosing([Candidate("One."), Candidate("Two.")], 1).chosen.text
        'Two.'
    """

    # Not printed, since the words of rejected candidates tell what the key rules out.
    candidates: tuple[Candidate, ...] = field(repr=False)
    explanation: str = field(default="", repr=False)
    details: Mapping[str, Json] = field(default_factory=dict, repr=False, hash=False)

    @classmethod
    def choosing(cls, candidates: Sequence[Candidate], index: int) -> Self:
        """Make the step that accepts the candidate at this index, and rejects the others."""
        chosen = replace(candidates[index], outcome="accepted")
        return cls((*candidates[:index], chosen, *candidates[index + 1 :]))

    @property
    def chosen(self) -> Candidate:
        """The candidate that went into the answer."""
        return next(c for c in self.candidates if c.outcome != "rejected")


@dataclass(frozen=True)
class SentenceTrace(Trace[SentenceStep]):
    """An answer under a sentence watermark, with a `SentenceStep` for each sentence."""

    @property
    def text(self) -> str:
        return "".join(step.chosen.text for step in self.steps)

    def html(self, *, reveal: bool = False, whole: bool = True) -> str:
        return render("sentence_trace.html", trace=self, reveal=reveal)

    def _export_step(self, step: SentenceStep, reveal: bool) -> Json:
        record: dict[str, Json] = {"text": step.chosen.text, "outcome": step.chosen.outcome}
        record["drawn"] = len(step.candidates)
        if reveal:
            record["candidates"] = [
                {"text": c.text, "outcome": c.outcome, "reason": c.reason, **c.details}
                for c in step.candidates
            ]
            record |= step.details
        return record
