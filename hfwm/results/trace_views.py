"""Traces as HTML."""

from collections.abc import Sequence
from itertools import accumulate

from hfwm.results.page import escape, table
from hfwm.results.painting import Mark, chip, legend, paint, percent
from hfwm.results.sentence_trace import Candidate, SentenceTrace
from hfwm.results.token_trace import Option, TokenStep, TokenTrace

SIGNS = {"accepted": "✓", "rejected": "✗", "forced": "!"}
STEPS_IN_NOTEBOOK = 200
HIDDEN = '<p class="note">Hidden: {}. <code>.view(reveal=True)</code> shows them.</p>'


def tokens_html(trace: TokenTrace, reveal: bool, whole: bool) -> str:
    steps = trace.steps if whole else trace.steps[:STEPS_IN_NOTEBOOK]
    rows = "".join(
        f"<details><summary><small>{number}</small>{chip(step.chosen.text)}"
        f"{percent(step.chosen.before, 'before')}{'' if step.marked else 'not marked'}</summary>"
        f"{options_table(step, reveal)}</details>"
        for number, step in enumerate(steps, 1)
    )
    note = (
        f"{len(steps):,} of {len(trace.steps):,} steps, each with the model's chance of its token."
    )
    return (
        step_text(trace.steps)
        + legend({"": "Left to plain sampling:", "unscored": "grey"})
        + f'<p class="note">{note} Open one for its rivals.</p><div class="steps">{rows}</div>'
        + ("" if reveal else HIDDEN.format("the keyed numbers and the marked chances"))
    )


def step_text(steps: Sequence[TokenStep], current: int | None = None, dim: bool = True) -> str:
    ends = accumulate(len(step.text) for step in steps)
    marks = (
        Mark(
            end - len(step.text),
            end,
            "current" if index == current else "unscored" * (dim and not step.marked),
            f"Step {index + 1}: the model gave it {step.chosen.before:.1%}",
            index + 1,
        )
        for index, (step, end) in enumerate(zip(steps, ends, strict=True))
    )
    return paint("".join(step.text for step in steps), marks)


def options_table(step: TokenStep, reveal: bool) -> str:
    header = ["Token", "Model's chance"]
    if reveal := reveal and step.chosen.evidence is not None:
        header += ["With the mark", *number_names(step.chosen), "Evidence"]

    def row(option: Option) -> list[str]:
        cells = [option_chip(option, step), percent(option.before, "before")]
        if reveal:
            cells += [percent(option.after), *(f"{u:.4f}" for u in option.numbers)]
            cells.append(f"{option.evidence:.3g}")
        return cells

    routed = reveal and step.route is not None
    coin = f'<p class="note">The coin picked key {"AB"[step.route or 0]}.</p>' * routed
    return coin + table(header, map(row, step.options(reveal)))


def number_names(option: Option) -> list[str]:
    return ["u, key A", "u, key B"] if len(option.numbers) == 2 else ["u"] * len(option.numbers)


def option_chip(option: Option, step: TokenStep, style: str = "") -> str:
    return chip(option.text, style) + '<b class="chosen">◀ chosen</b>' * (
        option.id == step.chosen.id
    )


def sentences_html(trace: SentenceTrace, reveal: bool) -> str:
    parts = []
    for number, step in enumerate(trace.steps, 1):
        title = f"Sentence {number}: {len(step.candidates)} drawn"
        if reveal and step.explanation:
            title += f". {escape(step.explanation)}"
        shown = step.candidates if reveal else [step.chosen]
        parts.append(f"<h3>{title}</h3>{''.join(candidate_row(c, reveal) for c in shown)}")
    # Anybody can find a sentence's cluster, so a rejected one's words tell what the key rules out.
    return "".join(parts) + ("" if reveal else HIDDEN.format("rejected sentences and clusters"))


def candidate_row(candidate: Candidate, reveal: bool) -> str:
    why = candidate.outcome.capitalize()
    if reveal and candidate.explanation:
        why += f": {candidate.explanation}"
    return sentence_row(SIGNS[candidate.outcome], candidate.text, why, candidate.outcome)


def sentence_row(sign: str, text: str, note: str, style: str) -> str:
    return (
        f'<div class="sentence {style}"><b>{sign}</b><div><div dir="auto">{escape(text)}</div>'
        f'<div class="note">{escape(note)}</div></div></div>'
    )
