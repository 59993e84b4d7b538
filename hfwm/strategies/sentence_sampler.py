"""k-SemStamp's rejection loop."""

import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor

from hfwm.hook.call import Call
from hfwm.hook.rows import Rows
from hfwm.results.sentence_trace import Candidate, SentenceStep, SentenceTrace
from hfwm.schemes.ksemstamp import KSemStamp
from hfwm.strategies.drafts import Draft, Drafts
from hfwm.strategies.judge import Judge
from hfwm.vocabulary import open_tokenizer

Put = Callable[[Tensor], None]


def _ignore(_: object) -> None:
    pass


class SentenceSampler:
    """Marks text with `KSemStamp`, as `generate(..., custom_generate=sampler)`.

    Args:
        tokenizer: The model's, or its name.
        batch_size: How many candidates are drawn side by side.
        recompute: Read the whole prefix again for each round, as the paper does, where the default
            forks its cache. The text has the same law.
        streamer: Gets each sentence when it is accepted. So does `generate`'s own `streamer=`.
        on_candidate: Called with each `Candidate` as it is judged, and again if it is taken later.
    """

    def __init__(
        self,
        sem: KSemStamp,
        tokenizer: Any,
        *,
        batch_size: int = 16,
        recompute: bool = False,
        streamer: Any = None,
        on_candidate: Callable[[Candidate], object] | None = None,
    ) -> None:
        if not isinstance(sem, KSemStamp):
            raise TypeError(
                "SentenceSampler takes a KSemStamp. A token watermark goes in watermarking_config=."
            )
        if batch_size < 1:
            raise ValueError("batch_size must be at least 1.")
        self.sem, self.tokenizer = sem.ready(), open_tokenizer(tokenizer)
        self.batch_size, self.recompute = batch_size, recompute
        self.streamer, self.on_candidate = streamer, on_candidate or _ignore
        self._last = threading.local()

    @property
    def traces(self) -> list[SentenceTrace]:
        """For each answer of this thread's last call, every candidate up to those taken."""
        return getattr(self._last, "traces", [])

    def __getstate__(self) -> dict[str, Any]:
        # A model saved under `apply` holds its sampler, and traces show the valid clusters.
        return {name: value for name, value in vars(self).items() if name != "_last"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _last=threading.local())

    def __call__(self, model: Any, input_ids: Tensor, **arguments: Any) -> Any:
        call = Call(model, input_ids, **arguments)
        with call.streaming(self.streamer) as put:
            return call.output(self.answers(call, call.copies, put))

    def answers(self, call: Call, copies: int, put: Put = _ignore) -> list[list[int]]:
        """`copies` answers to each prompt, one after another, since their sentences differ."""
        call.require_sampling("SentenceSampler")
        prompts = call.prompts()
        if not self.recompute:
            prompts.logits()
        provenance = self.sem.provenance | call.provenance
        answers, traces = [], []
        for row in range(len(prompts.ids) * copies):
            answer, steps = self._write(call, prompts.fork([row // copies]), put)
            answers.append(answer)
            traces.append(SentenceTrace(tuple(steps), provenance))
            _warn_if_unmarked(steps)
        self._last.traces = traces
        return answers

    def _write(self, call: Call, prefix: Rows, put: Put) -> tuple[list[int], list[SentenceStep]]:
        judge, draft = Judge(self.sem), None
        answer: list[int] = []
        steps = []
        while draft is None or not draft.ends_answer:
            if not self.recompute:
                prefix.logits()
            drafts = Drafts(call, self.tokenizer, answer, draft)
            draft, step = self._choose(judge, self._rounds(drafts, prefix, judge))
            steps.append(step)
            answer += draft.tokens
            tokens = prefix.ids.new_tensor([draft.tokens])
            prefix.extend(tokens)
            put(tokens)
        return answer, steps

    def _rounds(
        self, drafts: Drafts, prefix: Rows, judge: Judge
    ) -> Iterator[Iterator[tuple[Draft, Candidate]]]:
        size = 1 if judge.previous is None else self.batch_size  # the first sentence only seeds
        for drawn in range(0, self.sem.max_trials, size):
            rows = prefix.branch(min(size, self.sem.max_trials - drawn))
            yield _in_order_drawn(drafts, rows, judge)

    def _choose(
        self, judge: Judge, rounds: Iterator[Iterator[tuple[Draft, Candidate]]]
    ) -> tuple[Draft, SentenceStep]:
        drafts: list[Draft] = []
        candidates: list[Candidate] = []
        for own in rounds:
            for draft, candidate in own:
                # Only the first candidate may end the answer, so it ends as often as the model's
                # own would. If any could, it would end at the first chance.
                if candidate.reason == "end" and all(c.reason == "boundary" for c in candidates):
                    candidate = replace(candidate, outcome="accepted")
                drafts.append(draft)
                candidates.append(candidate)
                self.on_candidate(candidate)
                if candidate.outcome == "accepted":
                    break
            if any(c.outcome == "accepted" or c.reason == "used" for c in candidates):
                break
        best = judge.best(candidates)
        if (taken := candidates[best]).outcome == "rejected":
            is_valid = taken.reason == "used"
            candidates[best] = replace(
                taken,
                outcome="accepted" if is_valid else "forced",
                reason="valid" if is_valid else taken.reason,
            )
            self.on_candidate(candidates[best])
        step = SentenceStep(tuple(candidates), judge.previous, judge.valid_clusters)
        judge.take(drafts[best], taken)
        return drafts[best], step


def _in_order_drawn(drafts: Drafts, rows: Rows, judge: Judge) -> Iterator[tuple[Draft, Candidate]]:
    """Taking the first to finish would favour short sentences."""
    judged: dict[int, tuple[Draft, Candidate]] = {}
    turn = 0
    for decoding, finished in drafts.draw(rows):
        candidates = judge.judge(list(finished.values()))
        judged.update(zip(finished, zip(finished.values(), candidates, strict=True), strict=True))
        if passed := [row for row, (_, c) in judged.items() if c.outcome == "accepted"]:
            decoding.drop(range(min(passed), len(decoding.answers)))
        while turn in judged:
            yield judged[turn]
            turn += 1


def _warn_if_unmarked(steps: list[SentenceStep]) -> None:
    placed = [step for step in steps if step.valid_clusters and step.chosen.cluster is not None]
    missed = sum(step.chosen.cluster not in step.valid_clusters for step in placed)
    if missed >= 4 and 2 * missed > len(placed):
        warnings.warn(
            f"{missed} of {len(placed)} sentences had no valid candidate, so this answer is barely "
            "marked. Raise the temperature or max_trials, or fit centroids to this kind of text.",
            stacklevel=2,
        )
