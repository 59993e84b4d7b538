"""Generates an answer sentence by sentence, with a sentence scheme choosing each one."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from torch import Tensor
from transformers.generation.streamers import BaseStreamer
from transformers.utils import ModelOutput

from hfwm.errors import require
from hfwm.hook.batch import Batch
from hfwm.hook.strategy_call import StrategyCall
from hfwm.hook.witness import report_marking
from hfwm.loading import Model, Tokenizer, TokenizerLike, open_tokenizer
from hfwm.results.sentence_trace import Candidate, SentenceStep, SentenceTrace
from hfwm.secrecy import Json
from hfwm.strategies.candidates import CandidateSource, SentenceCutter
from hfwm.strategies.decoding import LastCall


@runtime_checkable
class SentenceRule(Protocol):
    """What generating needs of a scheme. `hfwm.SentenceScheme` says what each member means."""

    @property
    def provenance(self) -> dict[str, Json]: ...
    def prepare(self, tokenizer: Tokenizer | None = None) -> None: ...
    def choose(self, previous: Sequence[Candidate], source: CandidateSource) -> SentenceStep: ...
    def review(self, steps: Sequence[SentenceStep]) -> None: ...


class SentenceSampler:
    """Marks text with a sentence watermark, as the `custom_generate=` of `generate` or a pipeline.

    For each sentence it samples candidates from the model, and the watermark chooses one.
    `sem.apply` sets one up for you.

    Args:
        sem: A sentence watermark, such as `KSemStamp`.
        tokenizer: The generating model's tokenizer, or its name.
        batch_size: How many candidates are sampled side by side.
        recompute: Read the whole text again for each round of candidates, where the default shares
            its cache. It is slower, and the text has the same distribution.
        streamer: Gets each sentence when it is chosen. So does `generate`'s own `streamer=`.
        on_candidate: Called with each `Candidate` as it is judged, and again if it is taken later.

    Raises:
        TypeError: If `sem` marks tokens and not sentences.

    Example:
        >>> sampler = hfwm.SentenceSampler(hfwm.KSemStamp(hfwm.new_key()), tokenizer)
        >>> replies = pipe("Once upon a time", max_new_tokens=20, custom_generate=sampler)
        >>> sampler.traces[0].steps[0].chosen.outcome
        'accepted'
    """

    def __init__(
        self,
        sem: SentenceRule,
        tokenizer: TokenizerLike,
        *,
        batch_size: int = 16,
        recompute: bool = False,
        streamer: BaseStreamer | None = None,
        on_candidate: Callable[[Candidate], object] | None = None,
    ) -> None:
        if not isinstance(sem, SentenceRule):
            raise TypeError(
                "SentenceSampler takes a sentence watermark, such as KSemStamp. A token watermark "
                "goes in watermarking_config=."
            )
        require(batch_size >= 1, "batch_size must be at least 1.")
        sem.prepare()
        self.sem, self.tokenizer = sem, open_tokenizer(tokenizer)
        self.batch_size, self.recompute = batch_size, recompute
        self.streamer, self.on_candidate = streamer, on_candidate
        self._last_call = LastCall[SentenceTrace]()

    @property
    def traces(self) -> list[SentenceTrace]:
        """For each answer of this thread's last call, its candidates. As secret as the key."""
        return self._last_call.records

    def __call__(
        self, model: Model, input_ids: Tensor, **arguments: Tensor
    ) -> Tensor | ModelOutput:
        call = StrategyCall(model, input_ids, **arguments)  # type: ignore[arg-type]
        with call.streaming(self.streamer) as put:
            return call.output(self.answers(call, call.copies, put))

    def __repr__(self) -> str:
        return f"SentenceSampler({self.sem!r}, batch_size={self.batch_size})"

    def answers(
        self, call: StrategyCall, copies: int, put: Callable[[Tensor], None] | None = None
    ) -> list[list[int]]:
        """Generate `copies` answers to each prompt, and pass each sentence's tokens to `put`."""
        call.require_sampling("SentenceSampler")
        self.sem.prepare()
        report_marking("sentence")
        prompts = call.prompts()
        if not self.recompute:
            prompts.logits()

        answers, traces = [], []
        # One after another, since their sentences end at different steps.
        for row in range(len(prompts.ids) * copies):
            prefix = prompts.fork([row // copies])
            prefix.candidate_numbers = [row % copies]
            steps = self._generate(call, prefix, put)
            self.sem.review(steps)
            answers.append([token for step in steps for token in step.chosen.ids])
            traces.append(SentenceTrace(tuple(steps), self.sem.provenance | call.provenance))
        self._last_call.records = traces
        return answers

    def _generate(
        self, call: StrategyCall, prefix: Batch, put: Callable[[Tensor], None] | None
    ) -> list[SentenceStep]:
        steps: list[SentenceStep] = []
        chosen: list[Candidate] = []
        answer: list[int] = []
        while not (chosen and chosen[-1].ends_answer):
            if not self.recompute:
                prefix.logits()
            cutter = SentenceCutter(
                self.tokenizer, call.end_ids, answer, chosen[-1] if chosen else None
            )
            steps.append(self._step(call, prefix, cutter, chosen))
            chosen.append(steps[-1].chosen)
            answer += chosen[-1].ids
            tokens = prefix.ids.new_tensor([chosen[-1].ids])
            prefix.extend(tokens)
            if put:
                put(tokens)
        return steps

    def _step(
        self, call: StrategyCall, prefix: Batch, cutter: SentenceCutter, previous: list[Candidate]
    ) -> SentenceStep:
        reported: list[Candidate] = []

        def report(candidate: Candidate) -> None:
            if self.on_candidate and not any(candidate is other for other in reported):
                reported.append(candidate)
                self.on_candidate(candidate)

        source = CandidateSource(call, prefix, cutter, self.batch_size, report)
        step = self.sem.choose(previous, source)
        for candidate in step.candidates:
            report(candidate)
        return step
