"""Runs the decoding loop with `generate`'s own draw, and records what the marker does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from hfwm.hook.call import Call
from hfwm.hook.marker import Marker
from hfwm.models import borrowed_stream
from hfwm.prf import philox
from hfwm.results.spelling import label, spell
from hfwm.results.token_trace import Option, TokenStep, TokenTrace
from hfwm.schemes import SWEET, DiPmark, Kirchenbauer, PermuteAndFlip, TextSeal, Unigram
from hfwm.schemes.base import TokenScheme
from hfwm.schemes.gumbel import RaceScheme
from hfwm.strategies.decoding import Decoding

N_OPTIONS = 8
# The schemes whose keyed number is the plain hash of the context and the token.
PLAINLY_HASHED = (Kirchenbauer, SWEET, Unigram, DiPmark, PermuteAndFlip)


@dataclass(frozen=True, repr=False)
class Moment:
    """One step as the marker met it. With no watermark, `marker` is None."""

    ids: Tensor  # [1, length]
    scores: Tensor  # [1, vocabulary]
    marker: Marker | None
    later: list[Any]  # the processors that come after the marker

    def under(self, wm: TokenScheme) -> "Moment":
        """The same step, had the watermark had other parameters."""
        return replace(self, marker=self.marker and replace(self.marker, scheme=wm))

    def law(self, marked: bool = True) -> Tensor:
        """[1, vocabulary] chances."""
        first = [self.marker if marked else self.marker.filters] if self.marker else []
        return _run([*first, *self.later], self.ids, self.scores).softmax(1)

    def explain(self, law: Tensor, token: int, tokenizer: Any) -> TokenStep:
        """The step at which `token` was drawn from `law`."""
        before, after = (self.law(marked=False) if self.marker else law)[0], law[0]
        likeliest = _best(before, 0)
        lifted = [id_ for id_ in _best(after, 0.01) if id_ not in likeliest]
        ids = [token, *likeliest, *lifted]
        texts = [label(tokenizer, id_) for id_ in ids]
        options = list(map(Option, ids, texts, before[ids].tolist(), after[ids].tolist()))
        marked = False
        if marker := self.marker:
            wm: Any = marker.scheme
            options = with_keyed_numbers(options, wm, self.ids[0, marker.prompt_length :].tolist())
            marked = bool(marker.marks(self.ids, self.scores))
        chosen, *others = options
        cut = len(likeliest)
        return TokenStep("", chosen, marked, tuple(others[:cut]), tuple(others[cut:]))


@dataclass
class Tracer:
    """A `custom_generate=` strategy for one answer. `on_step` may raise to end it."""

    tokenizer: Any
    on_step: Callable[[TokenStep, Moment], object] | None = None
    traces: list[TokenTrace] = field(default_factory=list)

    def over(self, sampler: Any) -> Self:
        """A trace shows the watermark that it was given, and not one from `apply`."""
        return self

    def __call__(self, model: Any, input_ids: Tensor, **arguments: Any) -> Any:
        call, processors = Call(model, input_ids, **arguments), arguments["logits_processor"]
        rows, steps = call.prompts(), []
        rows.exact = True
        if len(input_ids) > 1 or call.config.prompt_lookup_num_tokens:
            raise ValueError("A trace follows one answer, token by token, without drafts.")
        marker = next((p for p in processors if isinstance(p, Marker)), None)
        at = processors.index(marker) if marker else len(processors)
        decoding = Decoding(call, rows)
        while decoding.live:
            scores = _run(processors[:at], rows.ids, rows.logits())
            moment = Moment(rows.ids, scores, marker, processors[at + 1 :])
            route, law = _coming_route(moment), moment.law()
            # As `generate` draws, so that the random stream is used up the same way.
            token = law.multinomial(1) if call.config.do_sample else law.argmax(1, keepdim=True)
            step = moment.explain(law, int(token), self.tokenizer)
            steps.append(replace(step, route=route) if step.marked else step)
            if self.on_step:
                self.on_step(steps[-1], moment)
            decoding.step(token)
        texts = spell(self.tokenizer, decoding.answers[0])
        spelled = (replace(step, text=text) for step, text in zip(steps, texts, strict=True))
        self.traces = [TokenTrace(tuple(spelled), call.provenance)]
        return call.output(decoding.answers)


def with_keyed_numbers(
    options: Sequence[Option], wm: TokenScheme, answer: Sequence[int]
) -> list[Option]:
    """What the detector would find for each option, if it came next after `answer`."""
    start = len(answer) - wm.context_width
    if start < 0:
        return list(options)
    contexts = np.tile(np.array(answer[start:], np.int64), (len(options), 1))
    tokens = np.array([[option.id] for option in options])
    numbers = [np.empty((len(options), 0))]
    if isinstance(wm, RaceScheme):
        numbers = wm.uniforms(contexts, tokens)
    elif type(wm) in PLAINLY_HASHED and wm.parameters.get("seeding") != "selfhash":
        numbers = [philox.uniforms(wm.hash_key, contexts, tokens)]
    evidence = wm.evidence(contexts, tokens)[:, 0].tolist()
    found = zip(options, np.hstack(numbers).tolist(), evidence, strict=True)
    return [replace(option, numbers=tuple(u), evidence=value) for option, u, value in found]


def _coming_route(moment: Moment) -> int | None:
    """Toss TextSeal's coin ahead of it, on a copy of the random stream."""
    if not (moment.marker and isinstance(moment.marker.scheme, TextSeal)):
        return None
    with borrowed_stream(moment.scores.device):
        return int(moment.marker.scheme.route(1, moment.scores.device))


def _run(processors: Sequence[Any], ids: Tensor, scores: Tensor) -> Tensor:
    scores = scores.clone()  # some processors work in place
    for processor in processors:
        scores = processor(ids, scores)
    return scores


def _best(chances: Tensor, above: float) -> list[int]:
    values, ids = chances.topk(min(N_OPTIONS, len(chances)))
    return ids[values > above].tolist()
