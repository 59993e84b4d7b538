"""What each half of the screen shows, for a method and a stage."""

from dataclasses import dataclass

from hfwm.microscope import sentence_stages, token_stages
from hfwm.microscope.study import (
    BASELINE,
    MAIN_METHODS,
    SENTENCES,
    Side,
    Study,
    examine,
    is_listed,
)
from hfwm.results.detection import Detection
from hfwm.results.detection_view import verdict_name
from hfwm.results.page import escape, table
from hfwm.results.painting import paint
from hfwm.results.terminal import format_p
from hfwm.vocabulary import decode

KEY, SAMPLING, RESULT, EDIT = STAGES = ("1. Key", "2. Sampling", "3. Result", "4. Edit")
MAX_EDIT = 100_000
KEYED_DRAWS = ("TextSeal", "TextSeal2", "Gumbel", "PermuteAndFlip")
EDITING = "Change either text, or paste your own. Each detector scores it again as you type."
INTRODUCTIONS = {
    "list": (
        "The key and the context split the vocabulary into a green list and a red one. Click a "
        "word of the answer for its step, and a token for its arithmetic.",
        "Green tokens get δ added to their logits. Move δ to run this very step again.",
        "The detector needs no model: it works out each token's list again, and counts the green.",
    ),
    "sentences": (
        "Each sentence falls in a cluster of meaning. The key says which clusters may come next.",
        "Candidate sentences are drawn until one falls well inside a cluster that the key allows.",
        "The detector finds each sentence's cluster again, and counts the allowed steps.",
    ),
    "numbers": (
        "At each step the key and the context give every token numbers that look random. Click a "
        "word of the answer to go to its step.",
        "The baseline draws with fresh random numbers. The watermark uses the keyed ones.",
        "The detector works out the keyed numbers again. Under the mark they run high.",
    ),
}


@dataclass(frozen=True)
class Focus:
    """Where the visitor is looking. `step` counts from 1."""

    method: str
    stage: str
    step: int
    token: int | None
    delta: float
    reader: bool


def _family(method: str) -> str:
    return "list" if is_listed(method) else "sentences" if method == SENTENCES else "numbers"


def introduction(method: str, stage: str) -> str:
    """It also names the controls that belong to the stage, which the style sheet then shows."""
    by_token, words = method != SENTENCES, (*INTRODUCTIONS[_family(method)], EDITING)
    controls = {
        "step": by_token and stage in (KEY, SAMPLING),
        "delta": is_listed(method) and stage == SAMPLING,
        "reader": by_token and stage == RESULT,
        "editors": stage == EDIT,
    }
    shown = " ".join(name for name, belongs in controls.items() if belongs)
    return f'<p data-with="{shown}">{words[STAGES.index(stage)]}</p>'


def steps(study: Study, method: str) -> tuple[int, int]:
    """The last step, and an early one at which the mark made a difference."""
    ready = [
        study.runs[name].trace for name in (BASELINE, method) if _is_ready(study, method, name)
    ]
    if method == SENTENCES or len(ready) < 2:
        return 2, 1
    gains = [step.chosen.after - step.chosen.before for step in ready[1].steps[:24]]
    return max(2, *(len(trace.steps) for trace in ready)), gains.index(max(gains)) + 1


def heading(study: Study | None, method: str, name: str) -> str:
    """The side's title, and whether it shares the other's random stream."""
    note = "Written without the key, and fixed for this prompt and seed."
    if name == SENTENCES:
        note = "It cannot share the baseline's random stream: it draws many candidates."
    elif name in KEYED_DRAWS:
        note = "It cannot share the baseline's random stream: the key makes its draws."
    elif name != BASELINE:
        note = "It shares the baseline's random stream."
        if study and _is_ready(study, method, name):
            pairs = zip(*(study.runs[own].trace.ids for own in (BASELINE, name)), strict=False)
            if step := next((at for at, (a, b) in enumerate(pairs, 1) if a != b), None):
                note += f" The mark first changes step {step}."
    title = "No watermark" if name == BASELINE else name
    return f'<h2>{title}</h2><p class="note under">{note}</p>'


def pane(study: Study | None, name: str, focus: Focus) -> str:
    top = heading(study, focus.method, name)
    if focus.stage == EDIT:
        return top
    if study is None or name not in study.runs:
        return top + '<p class="empty">Press Run.</p>' * (study is None)
    side = Side(study, focus.method, name)
    if not _is_ready(study, focus.method, name):
        if name == SENTENCES:
            return top + sentence_stages.feed(side.run.feed)
        return top + paint(decode(side.tokenizer, [s.chosen.id for s in side.run.feed]), ())
    return top + _stage(side, focus)


def _is_ready(study: Study, method: str, name: str) -> bool:
    return bool(name in study.runs and study.runs[name].trace and method in study.detectors)


def _stage(side: Side, focus: Focus) -> str:
    if focus.stage == RESULT:
        try:
            return _result(side.method, side.result(focus.reader and side.method != SENTENCES))
        except (TypeError, ValueError) as error:  # not every model can be a reader
            return problem(error)
    if side.method == SENTENCES:
        return sentence_stages.key(side) if focus.stage == KEY else sentence_stages.sampling(side)
    at = focus.step - 1
    if at >= len(side.trace.steps):
        return token_stages.strip(side, at) + "<p>This answer has ended by that step.</p>"
    if focus.stage == KEY:
        return token_stages.strip(side, at) + token_stages.key(side, at, focus.token)
    return token_stages.strip(side, at) + token_stages.sampling(side, at, focus.delta)


def _result(method: str, result: Detection) -> str:
    if method == SENTENCES:
        return sentence_stages.by_verdict(result)
    if is_listed(method):
        return token_stages.by_list(result)
    return result.html(reveal=True, whole=False)


def scores(study: Study | None, method: str, text: str) -> str:
    """Every detector on an edited text, and the chosen method's view of it."""
    if study is None:
        return '<p class="empty">Press Run.</p>'
    if len(text) > MAX_EDIT:
        return problem(f"The editor takes {MAX_EDIT:,} characters. For more, use hfwm detect.")
    rows, view = [], ""
    for name in dict.fromkeys((*MAIN_METHODS, method)):
        if (detector := study.detectors.get(name)) is None:
            rows.append([name, "Not loaded", "", ""])
            continue
        result = examine(detector, text) if name == method else detector.detect(text)
        badge = f'<span class="badge {result.verdict}">{verdict_name(result)}</span>'
        rows.append([name, badge, format_p(result.log10_p), f"{result.n_scored} {result.unit}s"])
        view = _result(method, result) if name == method else view
    return table(["Detector", "Verdict", "p", "Scored"], rows) + view


def problem(error: object) -> str:
    return f'<p class="problem" role="alert">{escape(error)}</p>'
