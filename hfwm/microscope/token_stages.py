"""The stages of a scheme that marks token by token. Each draws one side of the screen."""

import base64
import io
import math
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from hfwm.microscope.study import Side
from hfwm.results.detection import Detection
from hfwm.results.detection_view import coloured, curve, verdict
from hfwm.results.page import table
from hfwm.results.painting import bar, chip, legend, percent
from hfwm.results.token_trace import Option, TokenStep
from hfwm.results.trace_views import number_names, option_chip, step_text
from hfwm.results.units import Unit
from hfwm.schemes.kirchenbauer import GreenListScheme
from hfwm.tracing.tracer import with_prf_values
from hfwm.vocabulary import token_label

LISTS = legend({"green": "green list, underlined", "red": "red list", "unscored": "not scored"})
NO_CONTEXT = "<p>The first {} tokens only form the context. The key has no say before that.</p>"
N_SAMPLES = 20


def with_keyed_numbers(options: list[Option], wm: Any, answer: list[int]) -> list[Option]:
    context = np.array([answer[len(answer) - wm.context_width :]], np.int64)
    return with_prf_values(options, wm, context)


def key(side: Side, at: int, token: int | None) -> str:
    """What the key makes of each token at this step. The baseline's draw never looked at it."""
    wm, step, answer = side.wm, side.trace.steps[at], side.trace.ids[:at]
    if at < wm.context_width:
        return NO_CONTEXT.format(wm.context_width)
    context = "".join(
        chip(token_label(side.tokenizer, id_)) for id_ in answer[at - wm.context_width :]
    )
    seeded = f"<p>Context: {context or 'none, so every step has the same split'}</p>"
    options = with_keyed_numbers(step.options(reveal=True), wm, answer)
    if isinstance(wm, GreenListScheme):
        return seeded + _split(side, answer, options, step.chosen.id if token is None else token)
    rows = (
        [option_chip(option, step), percent(option.before, "before")]
        + [bar(u, f"{u:.3f}", "keyed") for u in option.numbers]
        + [f"{option.evidence:.2f}"]
        for option in options
    )
    header = ["Token", "Chance", *number_names(options[0]), "Evidence"]
    return f'{seeded}<div class="narrow">{table(header, rows)}</div>'


def _split(side: Side, answer: list[int], likeliest: list[Option], token: int) -> str:
    wm, size = side.wm, len(side.tokenizer)
    spread = np.linspace(0, size - 1, N_SAMPLES + 2, dtype=int)[1:-1].tolist()
    bare = [Option(id_, token_label(side.tokenizer, id_), 0, 0) for id_ in (token, *spread)]
    picked, *others = with_keyed_numbers(bare, wm, answer)

    def buttons(options: list[Option]) -> str:
        return "".join(
            f'<button data-token="{option.id}" aria-pressed="{str(option.id == token).lower()}">'
            f"{chip(option.text, _list(option))}</button>"
            for option in options
        )

    green, [u] = _green(wm, answer, size), picked.numbers
    return (
        f'<img class="mosaic" src="{_mosaic(green)}" alt="The vocabulary, one pixel a token">'
        f'<p class="note">All {size:,} tokens, one pixel each. {green.mean():.1%} are green.</p>'
        f'<div class="sum"><p>hash(key, context, {chip(picked.text, _list(picked))}) gives<br>'
        f"<b>u = {u:.4f} {'&lt;' if picked.evidence else '≥'} γ = {wm.gamma:g}</b>, so it is "
        f'<b>{_list(picked)}</b>.</p><div class="ruler"><i style="width: {wm.gamma:.1%}"></i>'
        f'<b style="left: {u:.1%}"></b></div></div>'
        f"<h3>The likeliest at this step</h3>{buttons(likeliest)}"
        f"<h3>From all over the vocabulary</h3>{buttons(others)}"
    )


def _list(option: Option) -> str:
    return "" if option.evidence is None else "green" if option.evidence else "red"


def _green(wm: GreenListScheme, answer: list[int], size: int) -> Any:
    context = np.array([answer[len(answer) - wm.context_width :]], np.int64)
    return wm.uniforms(context, np.arange(size)[None])[0] < wm.gamma


def _mosaic(green: Any) -> str:
    width = math.ceil(math.sqrt(8 * len(green)))
    rows = np.pad(green, (0, -len(green) % width)).reshape(-1, width)
    image, file = Image.fromarray(rows.astype(np.uint8)), io.BytesIO()
    image.putpalette([0, 0, 0, 13, 165, 140])
    image.save(file, "PNG", transparency=0)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def sampling(side: Side, at: int, delta: float) -> str:
    wm, step = side.wm, side.trace.steps[at]
    if not step.marked:
        rows = ([option_chip(o, step), percent(o.before, "before")] for o in step.options())
        why = "a step without a fresh context, or without a choice, is not marked"
        why = "there is no key" if side.is_baseline else why
        header = ["Token", "Model's chance"]
        return f"<p><b>A plain random draw</b>, since {why}.</p>{table(header, rows)}"
    if wm.mechanism == "race":
        return _race(step)
    lead = "<p><b>The key reweights the draw.</b></p>"
    if isinstance(wm, GreenListScheme):
        moment = side.run.moments[at].under(replace(wm, delta=delta))
        law, plain = moment.probabilities(), moment.probabilities(marked=False)
        step = moment.explain(law, step.chosen.id, side.tokenizer)
        green = _green(wm, side.trace.ids[:at], law.shape[1])
        before, after = (chances[0].cpu().numpy()[green].sum() for chances in (plain, law))
        lead = f"<p><b>δ = {delta:g} takes green from {before:.0%} to {after:.0%}.</b>"
        lead += (
            f" The text was written at {wm.delta:g}, until the next Run." * (delta != wm.delta)
            + "</p>"
        )

    def row(option: Option) -> list[str]:
        style = _list(option) * isinstance(wm, GreenListScheme)
        chances = percent(option.before, "before"), percent(option.after, style)
        return [option_chip(option, step, style), *chances]

    return lead + table(["Token", "Before", "After"], map(row, step.options(reveal=True)))


def _race(step: TokenStep) -> str:
    """The track shows how far each token had got when the chosen one finished."""
    route = step.route or 0

    def time(option: Option) -> float:
        return -math.log(option.numbers[route]) / max(option.before, 1e-30)

    rows = (
        [
            option_chip(option, step),
            percent(option.before, "before"),
            f"{option.numbers[route]:.3f}",
            bar(time(step.chosen) / time(option), f"{time(option):.3g}"),
        ]
        for option in step.options(reveal=True)
    )
    lead = "A keyed race." if step.route is None else f"The coin picked key {'AB'[route]}."
    header = ["Token", "Chance p", "u", "Finishes at −ln u / p"]
    return f"<p><b>{lead}</b> The first to finish is chosen.</p>{table(header, rows)}"


def by_list(result: Detection) -> str:
    def look(unit: Unit) -> tuple[str, str]:
        name = "green" if unit.evidence else "red"
        return name, f"On the {name} list; z so far = {unit.running_z:.2f}"

    result = replace(result, regions=())  # their underline would hide the green one
    listed = [unit.evidence > 0 for unit in result.units if unit.counted]
    count = f'<p class="note">{sum(listed)} of {len(listed)} scored tokens are green.</p>'
    return verdict(result) + coloured(result, look) + LISTS + count + curve(result, reveal=True)


def strip(side: Side, at: int) -> str:
    return f'<div class="strip">{step_text(side.trace.steps, at, dim=not side.is_baseline)}</div>'
