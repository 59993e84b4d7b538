"""From one arm's answers to its figures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from hfwm.detection.detector import Detector
from hfwm.evaluation import quality
from hfwm.evaluation.estimates import Estimate, exponential, length_needed, mean, rate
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
# By the number of the answer.
type Results = Mapping[int, Detection]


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
        edited: Mapping[str, Mapping[int, str]],
    ) -> Arm:
        """Add what the detector finds. It gets text without its prompt, as it would in use.

        `edited` holds each edit's texts by the numbers of their answers, which need not be all.
        """
        whole = dict(enumerate(detector.detect_batch(answers.texts)))
        after = {name: _detect_edited(detector, texts, answers) for name, texts in edited.items()}
        false = dict(enumerate(detector.detect_batch(unmarked.texts)))
        human = detector.detect_batch(self.human_texts)
        by_length = {n: self._flagged_at(detector, answers, n) for n in self.lengths}
        arm = replace(
            arm,
            watermark={name: whole[0].to_dict().get(name) for name in DESCRIPTION},
            detected=self._flagged(whole),
            evidence=mean(self._by_prompt(abs(r.log10_p) for r in whole.values()), low=0),
            detected_by_length=by_length,
            tokens_needed=length_needed(by_length),
            detected_after={name: self._flagged(results) for name, results in after.items()},
            false_positives_unmarked=self._flagged(false),
            false_positives_human=rate(enumerate(result.is_watermarked for result in human)),
        )
        if not (payloads := answers.payloads):
            return arm

        def recovered(results: Results) -> Estimate | None:
            return self._share({n: r.payload == payloads[n] for n, r in results.items()})

        def wrong(results: Results) -> Estimate | None:
            return self._share(
                {n: r.payload not in (None, payloads[n]) for n, r in results.items()}
            )

        return replace(
            arm,
            payload_recovered=recovered(whole),
            payload_wrong=wrong(whole),
            payload_recovered_after={name: recovered(results) for name, results in after.items()},
            payload_wrong_after={name: wrong(results) for name, results in after.items()},
        )

    def _by_prompt[Value](self, values: Iterable[Value]) -> list[tuple[int, Value]]:
        return [(index // self.samples, value) for index, value in enumerate(values)]

    def _share(self, outcomes: Mapping[int, bool]) -> Estimate | None:
        return rate((number // self.samples, outcome) for number, outcome in outcomes.items())

    def _flagged(self, results: Results) -> Estimate | None:
        return self._share({number: result.is_watermarked for number, result in results.items()})

    def _flagged_at(self, detector: Detector, answers: Answers, length: int) -> Estimate | None:
        cut = {number: ids[:length] for number, ids in enumerate(answers.ids) if len(ids) >= length}
        results = detector.detect_batch([decode(self.tokenizer, ids) for ids in cut.values()])
        return self._flagged(dict(zip(cut, results, strict=True)))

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


def _detect_edited(detector: Detector, texts: Mapping[int, str], answers: Answers) -> Results:
    """Where an edit has buried the answers in other text, a user would call `locate`."""
    buried = sum(map(len, texts.values())) > 2 * sum(len(answers.texts[number]) for number in texts)
    if buried and detector.watermarks[0].unit == "token":
        return {number: detector.locate(text) for number, text in texts.items()}
    return dict(zip(texts, detector.detect_batch(list(texts.values())), strict=True))


def detector_for(wm: Watermark, tokenizer: Tokenizer, reader: Model | None, fpr: float) -> Detector:
    """The detector of any watermark. Only one that marks tokens has a use for the reader."""
    return Detector(wm, tokenizer, model=reader if wm.unit == "token" else None, fpr=fpr)
