"""From one arm's answers to its figures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

from hfwm.detection.detector import Detector
from hfwm.evaluation import quality
from hfwm.evaluation.estimates import Estimate, exponential, mean, rate
from hfwm.evaluation.figures import Arm
from hfwm.evaluation.writing import Answers
from hfwm.loading import Model, Tokenizer
from hfwm.results.detection import Detection
from hfwm.running import running
from hfwm.schemes.watermark import Watermark
from hfwm.strategies.prompts import Prompt
from hfwm.vocabulary import decode

# The fields of a result that say how an arm was marked and detected.
DESCRIPTION = ("scheme", "parameters", "key_fingerprint", "test", "caveat")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Measures:
    """What all arms share. Their answers come as `samples` to the first prompt, and so on."""

    tokenizer: Tokenizer
    prompts: Sequence[Prompt]
    samples: int
    judge: tuple[Model, Tokenizer]
    lengths: Sequence[int]
    human_texts: Sequence[str]

    def cost(self, name: str, answers: Answers) -> Arm:
        """Make the arm of these answers, with the figures that need no detector."""
        starts = range(0, len(answers.ids), self.samples)
        groups = [answers.ids[at : at + self.samples] for at in starts] if self.samples > 1 else []
        return Arm(
            name,
            tokens=mean(self._by_prompt(map(len, answers.ids)), low=0),
            perplexity=self._perplexity(answers),
            diversity=mean(enumerate(map(quality.diversity, groups)), low=0, high=1),
            loop_rate=rate(self._by_prompt(map(quality.loops, answers.ids))),
            tokens_per_second=answers.tokens_per_second,
            answers=[answers.texts[at : at + self.samples] for at in starts],
        )

    def with_detection(
        self,
        arm: Arm,
        detector: Detector,
        answers: Answers,
        unmarked: Answers,
        edited: Mapping[str, list[str]],
    ) -> Arm:
        """Add what the detector finds. It gets text without its prompt, as it would in use."""
        whole = detector.detect_batch(answers.texts)
        human = detector.detect_batch(self.human_texts)
        return replace(
            arm,
            watermark={name: whole[0].to_dict().get(name) for name in DESCRIPTION},
            detected=self._flagged(whole),
            evidence=mean(self._by_prompt(abs(result.log10_p) for result in whole), low=0),
            detected_by_length={n: self._flagged_at(detector, answers, n) for n in self.lengths},
            detected_after={
                name: self._flagged(_detect_edited(detector, texts, answers.texts))
                for name, texts in edited.items()
            },
            false_positives_unmarked=self._flagged(detector.detect_batch(unmarked.texts)),
            false_positives_human=rate(enumerate(result.is_watermarked for result in human)),
        )

    def _by_prompt(self, values: Iterable[Value]) -> list[tuple[int, Value]]:
        return [(index // self.samples, value) for index, value in enumerate(values)]

    def _flagged(self, results: list[Detection]) -> Estimate | None:
        return rate(self._by_prompt(result.is_watermarked for result in results))

    def _flagged_at(self, detector: Detector, answers: Answers, length: int) -> Estimate | None:
        long = [(prompt, ids) for prompt, ids in self._by_prompt(answers.ids) if len(ids) >= length]
        results = detector.detect_batch([decode(self.tokenizer, ids[:length]) for _, ids in long])
        return rate((p, r.is_watermarked) for (p, _), r in zip(long, results, strict=True))

    def _perplexity(self, answers: Answers) -> Estimate | None:
        model, tokenizer = self.judge
        rows = answers.ids
        if tokenizer is not self.tokenizer:
            rows = [tokenizer.encode(text, add_special_tokens=False) for text in answers.texts]

        @cache  # some schemes give copies
        def surprisal(prompt: int, ids: tuple[int, ...]) -> float:
            return quality.surprisal(model, tokenizer, self.prompts[prompt], ids)

        with running(model):
            logs = [(p, surprisal(p, tuple(ids))) for p, ids in self._by_prompt(rows) if ids]
        return exponential(mean(logs, low=0))


def _detect_edited(detector: Detector, texts: list[str], originals: list[str]) -> list[Detection]:
    """Where an edit has buried the answers in other text, a user would call `locate`."""
    buried = sum(map(len, texts)) > 2 * sum(map(len, originals))
    if buried and detector.watermarks[0].unit == "token":
        return [detector.locate(text) for text in texts]
    return detector.detect_batch(texts)


def detector_for(wm: Watermark, tokenizer: Tokenizer, reader: Model | None, fpr: float) -> Detector:
    """The detector of any watermark. Only one that marks tokens has a use for the reader."""
    return Detector(wm, tokenizer, model=reader if wm.unit == "token" else None, fpr=fpr)
