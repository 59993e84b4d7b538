"""Runs the decoding loop with `generate`'s own sampling, and records what the watermark does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor
from transformers import LogitsProcessor
from transformers.utils import ModelOutput

from hfwm.arrays import Ids
from hfwm.errors import require
from hfwm.hook.processor import MarkingProcessor
from hfwm.hook.strategy_call import StrategyCall
from hfwm.loading import Model, Tokenizer
from hfwm.results.token_trace import Option, TokenStep, TokenTrace
from hfwm.running import preserve_rng_state
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.strategies.decoding import Decoding
from hfwm.vocabulary import decode_each, token_label

N_OPTIONS = 8


@dataclass(frozen=True, repr=False)
class StepInputs:
    """All that one step's watermark was given, from which the step can be run again."""

    ids: Tensor  # [1, length]
    scores: Tensor  # [1, vocabulary]
    marking: MarkingProcessor | None  # None in an unmarked answer
    later: list[LogitsProcessor]  # the processors that come after it

    @property
    def scheme(self) -> TokenScheme | None:
        """The watermark of this step."""
        scheme = self.marking and self.marking.scheme
        return scheme if isinstance(scheme, TokenScheme) else None

    def under(self, wm: TokenScheme) -> "StepInputs":
        """The same step, had the watermark had other parameters."""
        return replace(self, marking=self.marking and replace(self.marking, scheme=wm))

    def probabilities(self, marked: bool = True) -> Tensor:
        """[1, vocabulary], the distribution of the next token with the mark or without it."""
        first = [self.marking if marked else self.marking.filters] if self.marking else []
        return _run([*first, *self.later], self.ids, self.scores).softmax(1)

    def explain(self, probabilities: Tensor, token: int, tokenizer: Tokenizer) -> TokenStep:
        """Describe the step at which `token` was sampled from these probabilities."""
        after = probabilities[0]
        before = self.probabilities(marked=False)[0] if self.marking else after
        likeliest = _likeliest(before, 0)
        lifted = [id_ for id_ in _likeliest(after, 0.01) if id_ not in likeliest]
        ids = [token, *likeliest, *lifted]
        texts = [token_label(tokenizer, id_) for id_ in ids]
        options = list(map(Option, ids, texts, before[ids].tolist(), after[ids].tolist()))

        is_marked = False
        if self.marking and self.scheme:
            is_marked = bool(self.marking.is_marked(self.ids, self.scores))
            if (context := self.marking.prf_contexts(self.ids)) is not None:
                options = with_prf_values(options, self.scheme, context.numpy(force=True))
        chosen, *others = options
        cut = len(likeliest)
        return TokenStep("", chosen, is_marked, tuple(others[:cut]), tuple(others[cut:]))

    def coming_key_choice(self) -> int | None:
        """Toss the scheme's coin ahead of it, on a copy of the random generator."""
        with preserve_rng_state(self.scores.device):
            choice = self.scheme and self.scheme.choose_keys(1, self.scores.device)
        return None if choice is None else int(choice)


@dataclass
class Tracer:
    """A `custom_generate=` strategy for one answer. `on_step` may raise to end it."""

    tokenizer: Tokenizer
    on_step: Callable[[TokenStep, StepInputs], object] | None = None
    traces: list[TokenTrace] = field(default_factory=list)

    def __call__(
        self, model: Model, input_ids: Tensor, **arguments: Tensor
    ) -> Tensor | ModelOutput:
        call = StrategyCall(model, input_ids, **arguments)  # type: ignore[arg-type]
        require(
            len(input_ids) == 1 and not call.config.prompt_lookup_num_tokens,
            "A trace follows one answer, token by token, without drafts.",
        )
        batch, processors = call.prompts(), call.processors
        batch.exact = True
        marking = next((p for p in processors if isinstance(p, MarkingProcessor)), None)
        at = processors.index(marking) if marking else len(processors)

        decoding, steps = Decoding(call, batch), []
        while decoding.live:
            scores = _run(processors[:at], batch.ids, batch.logits())
            inputs = StepInputs(batch.ids, scores, marking, processors[at + 1 :])
            key_choice, probs = inputs.coming_key_choice(), inputs.probabilities()
            # As `generate` samples, so that the same random numbers are used up.
            token = probs.multinomial(1) if call.config.do_sample else probs.argmax(1, True)
            step = inputs.explain(probs, int(token), self.tokenizer)
            steps.append(replace(step, route=key_choice) if step.marked else step)
            if self.on_step:
                self.on_step(steps[-1], inputs)
            decoding.step(token)

        texts = decode_each(self.tokenizer, decoding.answers[0])
        with_text = (replace(step, text=text) for step, text in zip(steps, texts, strict=True))
        self.traces = [TokenTrace(tuple(with_text), call.provenance)]
        return call.output(decoding.answers)


def with_prf_values(options: Sequence[Option], wm: TokenScheme, context: Ids) -> list[Option]:
    """Add what the detector would find for each option, after this [1, width] context."""
    contexts, tokens = context.repeat(len(options), 0), np.array([[o.id] for o in options])
    values = np.hstack([np.empty((len(options), 0)), *wm.prf_values(contexts, tokens)]).tolist()
    evidence = wm.evidence(contexts, tokens)[:, 0].astype(float).tolist()
    found = zip(options, values, evidence, strict=True)
    return [replace(option, numbers=tuple(u), evidence=value) for option, u, value in found]


def _run(processors: Sequence[LogitsProcessor], ids: Tensor, scores: Tensor) -> Tensor:
    scores = scores.clone()  # some processors work in place
    for processor in processors:
        scores = processor(ids, scores)
    return scores


def _likeliest(probabilities: Tensor, above: float) -> list[int]:
    values, ids = probabilities.topk(min(N_OPTIONS, len(probabilities)))
    return ids[values > above].tolist()
