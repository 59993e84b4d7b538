"""What a report holds: the figures of each watermark, and the conditions of the run."""

from dataclasses import dataclass, field
from typing import TypedDict

from hfwm.evaluation.estimates import Estimate
from hfwm.secrecy import Json


class Conditions(TypedDict):
    """The models by name, the sampling settings, and how many prompts and texts there were."""

    model: str
    judge: str
    reader: str | None
    rewriter: str | None
    sampling: dict[str, Json]
    prompts: int
    samples: int
    human_texts: int
    rewrites: dict[str, int]
    fpr: float
    batch_size: int
    seed: int
    device: str
    hfwm: str


@dataclass(frozen=True)
class Arm:
    """The answers under one watermark, or under none. A figure is None where nothing measured it.

    Attributes:
        name: "unmarked", or the scheme with the parameters that tell it from others of its kind.
        tokens: An answer's mean length.
        perplexity: Of the answers after their prompts, under the judge.
        diversity: Between two answers to one prompt, from 0 (copies) to 1.
        loop_rate: The share of answers that end by repeating themselves.
        tokens_per_second: The speed of generating.
        watermark: The scheme, parameters, key fingerprint and test. It holds no key.
        detected: The share of whole answers that are flagged.
        evidence: An answer's mean -log10 p.
        detected_by_length: Of answers cut to so many tokens. Shorter ones are left out.
        tokens_needed: The length from which 95% of answers are flagged, interpolated between
            those. None if the longest falls short.
        detected_after: The share that is flagged after each edit or kind of rewrite.
        false_positives_unmarked: The share of the unmarked answers that this watermark flags.
        false_positives_human: The same of the human texts.
        payload_recovered: The share of answers whose payload is reported, whole and right.
        payload_wrong: The share for which another payload is reported.
        payload_recovered_after: The first of these after each edit.
        payload_wrong_after: The second.
        answers: For each prompt, its samples.
    """

    name: str
    tokens: Estimate | None
    perplexity: Estimate | None
    diversity: Estimate | None
    loop_rate: Estimate | None
    tokens_per_second: float
    watermark: dict[str, Json] | None = None
    detected: Estimate | None = None
    evidence: Estimate | None = None
    detected_by_length: dict[int, Estimate | None] = field(default_factory=dict)
    tokens_needed: int | None = None
    detected_after: dict[str, Estimate | None] = field(default_factory=dict)
    false_positives_unmarked: Estimate | None = None
    false_positives_human: Estimate | None = None
    payload_recovered: Estimate | None = None
    payload_wrong: Estimate | None = None
    payload_recovered_after: dict[str, Estimate | None] = field(default_factory=dict)
    payload_wrong_after: dict[str, Estimate | None] = field(default_factory=dict)
    answers: list[list[str]] = field(default_factory=list, repr=False)
