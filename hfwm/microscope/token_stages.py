"""The stages of a scheme that marks token by token."""

import base64
import io
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import torch

from hfwm.arrays import Bools, Ids
from hfwm.hook.processor import MarkingProcessor
from hfwm.microscope.sides import Side
from hfwm.prf.streams import MAX_VOICES
from hfwm.results.detection import Detection
from hfwm.results.shading import coloured_text, evidence_curve, shaded_text
from hfwm.results.token_trace import Option, TokenStep, TokenTrace, paint_steps
from hfwm.results.units import SHADE_NAMES, Unit
from hfwm.sampling.repeats import NO_TOKEN
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.tracing.tracer import StepInputs, with_prf_values
from hfwm.views.painting import Look
from hfwm.views.rendering import render
from hfwm.vocabulary import token_label

N_SAMPLE_TOKENS = 20
# The page opens on the step, among the first so many, at which the mark changed the most.
EARLY_STEPS = 24


class ShorterContext(NamedTuple):
    """A context that a step could have had, with the earlier step that used it up, if one did."""

    tokens: list[str]
    earlier_step: int | None


@dataclass(frozen=True)
class TokenStages:
    """Draws one side of the screen. Every step is given as its index, from 0."""

    side: Side

    @property
    def wm(self) -> TokenScheme:
        """The watermark through which this side is seen."""
        return cast(TokenScheme, self.side.checker.watermark)

    @property
    def trace(self) -> TokenTrace:
        """This side's answer."""
        return cast(TokenTrace, self.side.answer.trace)

    def telling_step(self) -> int:
        """An early step at which the mark made a difference."""
        gains = [s.chosen.after - s.chosen.before for s in self.trace.steps[:EARLY_STEPS]]
        return gains.index(max(gains))

    def prf_facts(self) -> dict[str, object]:
        """What the introduction says of this scheme's PRF values, as found by trying them."""
        contexts = (self._contexts(step) for step in range(len(self.trace.steps)))
        if (context := next((c for c in contexts if c is not None), None)) is None:
            return {}
        options = self._with_prf_values(self._sample_tokens(), context)
        by_evidence = sorted(options, key=lambda option: option.evidence or 0)
        return {
            "n_keys": len(options[0].numbers),
            "favours_high": sum(by_evidence[-1].numbers) > sum(by_evidence[0].numbers),
            "context_varies": self.wm.has_history,
            "voices": self.wm.voices,
            "chance_evidence": self.wm.null.mean,
        }

    def stream_note(self) -> dict[str, object]:
        """How the marked answer's sampling relates to the unmarked one's."""
        baseline, marked = self.side.baseline, self.side.marked
        pairs = zip(cast(TokenTrace, baseline.trace).ids, self.trace.ids, strict=False)
        *_, (unmarked_state, marked_state) = zip(baseline.states, marked.states, strict=False)
        return {
            "parting_step": next((n for n, (a, b) in enumerate(pairs, 1) if a != b), None),
            "shares_random_numbers": unmarked_state.random_state.equal(marked_state.random_state),
        }

    def strip(self, step: int) -> str:
        """The answer, in which a click goes to a step."""
        styles = ["unscored" * (self.side.is_marked and not s.marked) for s in self.trace.steps]
        styles = ["current" if index == step else style for index, style in enumerate(styles)]
        return render("microscope/text.html", text=paint_steps(self.trace.steps, styles))

    def key(self, step: int, token: int | None) -> str:
        """What the key makes of each token at this step. The unmarked answer never looked at it."""
        wm, record, contexts = self.wm, self.trace.steps[step], self._contexts(step)
        if contexts is None:
            return render("microscope/token_key.html", wm=wm, context=None)
        context = [id_ for id_ in contexts[0, : wm.context_width].tolist() if id_ != NO_TOKEN]
        varies, streams = wm.has_history or NO_TOKEN in contexts, self._marking.streams
        return render(
            "microscope/token_key.html",
            wm=wm,
            context=self._labels(context),
            shorter=self._shorter_contexts(step, context) if varies else [],
            is_passed_over=self.side.is_marked and not record.marked,
            voice=None if streams is None else int(streams[0]) % MAX_VOICES + 1,
            chosen=record.chosen.id,
            options=self._with_prf_values(record.options(reveal=True), contexts),
            split=self._split(contexts, record.chosen.id if token is None else token),
        )

    def sampling(self, step: int, delta: float | None) -> str:
        """How this step's token was chosen or, under another δ, would have been."""
        wm, record = self.wm, self.trace.steps[step]
        contexts = self._contexts(step)
        if not record.marked or contexts is None:
            return render(
                "microscope/plain_sampling.html",
                wm=wm,
                step=record,
                is_marked=self.side.is_marked,
                has_context=contexts is not None,
            )
        if wm.mechanism == "race" and record.chosen.numbers:
            return _race(record)
        if wm.mechanism == "green list":
            return self._green_sampling(step, contexts, delta)
        return render("microscope/reweighting.html", step=record, green=None)

    def result(self, result: Detection) -> str:
        """The verdict on a text, and the evidence token by token."""
        is_listed = self.wm.mechanism == "green list"
        return render(
            "microscope/token_result.html",
            result=result,
            coloured=coloured_text(result, _list_look, whole=False)
            if is_listed
            else shaded_text(result, reveal=True, whole=False),
            n_green=sum(u.counted and u.evidence > 0 for u in result.units) if is_listed else None,
            shade_names=SHADE_NAMES,
            curve=evidence_curve(result, reveal=True),
        )

    @property
    def _marking(self) -> MarkingProcessor:
        return cast(MarkingProcessor, self.side.marked.marking)

    def _contexts(self, step: int) -> Ids | None:
        """[1, width], what the PRF takes at this step of this side's answer."""
        contexts = self._marking.prf_contexts(self.side.answer.states[step].ids)
        return None if contexts is None else contexts.numpy(force=True)

    def _shorter_contexts(self, step: int, context: list[int]) -> list[ShorterContext]:
        """Each ending of the context, with the first step of this answer that it came before."""
        ids, shorter = self.trace.ids, []
        for width in range(1, len(context)):
            ending = context[-width:]
            earlier = (n + 1 for n in range(width, step) if ids[n - width : n] == ending)
            shorter.append(ShorterContext(self._labels(ending), next(earlier, None)))
        return shorter

    def _split(self, contexts: Ids, token: int) -> dict[str, object] | None:
        """The green list at this step, and one token's place on it."""
        if self.wm.mechanism != "green list":
            return None
        token = min(max(token, 0), len(self.side.answer.tokenizer) - 1)
        tokens = [self._bare_option(token), *self._sample_tokens()]
        picked, *samples = self._with_prf_values(tokens, contexts)
        green = self._green_list(contexts, len(self.side.answer.tokenizer))
        return {"picked": picked, "samples": samples, "green": green, "picture": _mosaic(green)}

    def _green_sampling(self, step: int, contexts: Ids, delta: float | None) -> str:
        state, record = self.side.answer.states[step], self.trace.steps[step]
        inputs = cast(StepInputs, state.inputs)
        if delta is not None:
            inputs = inputs.under(replace(self.wm, delta=delta))  # type: ignore[call-arg]
        before, after = inputs.probabilities(marked=False), inputs.probabilities()
        # The step's own random numbers, in a generator that no run is using.
        generator = torch.Generator(after.device).set_state(state.random_state)
        token = int(torch.multinomial(after, 1, generator=generator))
        green = self._green_list(contexts, after.shape[1])
        return render(
            "microscope/reweighting.html",
            step=inputs.explain(after, token, self.side.answer.tokenizer),
            green=[chances[0].numpy(force=True)[green].sum() for chances in (before, after)],
            delta=self.wm.parameters["delta"] if delta is None else delta,
            real_delta=self.wm.parameters["delta"],
            real_token=record.chosen,
        )

    def _green_list(self, contexts: Ids, size: int) -> Bools:
        return self.wm.evidence(contexts, np.arange(size)[None])[0] > 0

    def _sample_tokens(self) -> list[Option]:
        size = len(self.side.answer.tokenizer)
        spread = np.linspace(0, size - 1, N_SAMPLE_TOKENS + 2, dtype=int)[1:-1]
        return [self._bare_option(token) for token in spread.tolist()]

    def _bare_option(self, token: int) -> Option:
        return Option(token, token_label(self.side.answer.tokenizer, token), 0, 0)

    def _with_prf_values(self, options: list[Option], contexts: Ids) -> list[Option]:
        return with_prf_values(options, self.wm, contexts)

    def _labels(self, ids: list[int]) -> list[str]:
        return [token_label(self.side.answer.tokenizer, token) for token in ids]


def _race(step: TokenStep) -> str:
    """The tokens in the order in which they finish."""

    def finish_time(option: Option) -> float:
        return -math.log(option.numbers[step.route or 0]) / max(option.before, 1e-30)

    ranked = sorted(step.options(reveal=True), key=lambda o: (o != step.chosen, finish_time(o)))
    return render("microscope/race.html", step=step, runners=[(o, finish_time(o)) for o in ranked])


def _list_look(unit: Unit) -> Look:
    colour = "green" if unit.evidence > 0 else "red"
    return Look(colour, f"On the {colour} list; z so far = {unit.running_z:.2f}")


def _mosaic(green: Bools) -> str:
    """The vocabulary as a picture in a data URL, one pixel a token."""
    from PIL import Image  # comes with the extra "app"

    width = math.ceil(math.sqrt(8 * len(green)))
    rows = np.pad(green, (0, -len(green) % width)).reshape(-1, width)
    image, file = Image.fromarray(rows.astype(np.uint8)), io.BytesIO()
    image.putpalette([0, 0, 0, 13, 165, 140])
    image.save(file, "PNG", transparency=0)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
