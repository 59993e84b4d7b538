"""Draws the whole screen, from a visitor's record and form alone. It changes neither."""

import shlex
from dataclasses import dataclass, field

from hfwm.microscope import editing
from hfwm.microscope.controls import controls_of, one_line
from hfwm.microscope.form import Form
from hfwm.microscope.runs import Run
from hfwm.microscope.sentence_stages import SentenceStages
from hfwm.microscope.sides import SIDES, Side, SideName
from hfwm.microscope.token_stages import TokenStages
from hfwm.microscope.visitor import Record, Visitor
from hfwm.results.sentence_trace import Candidate
from hfwm.results.token_trace import TokenStep
from hfwm.views.rendering import render
from hfwm.vocabulary import decode

# While sentences are chosen, the page shows so many of the latest candidates.
RECENT_CANDIDATES = 12


@dataclass
class Screen:
    """What the browser is to show.

    Attributes:
        regions: The HTML of each part of the page, by its id. Those left out are emptied.
        controls: The controls that belong to this stage.
        answers: Each side's answer, for an editor that the visitor has not changed.
        is_busy: Whether a run is under way, so that the browser should ask again.
        is_stale: Whether the form has changed since the answers were made.
        can_export: Whether the method has a finished answer that is not stale.
        step: The step that is shown, from 1 to `last_step`.
        delta: The δ of the answer.
    """

    regions: dict[str, str] = field(default_factory=dict)
    controls: list[str] = field(default_factory=list)
    answers: dict[str, str] = field(default_factory=dict)
    is_busy: bool = False
    is_stale: bool = False
    can_export: bool = False
    step: int = 1
    last_step: int = 1
    delta: object = None


def draw(visitor: Visitor, form: Form) -> Screen:
    """The screen for this form."""
    record, scheme = visitor.record, form.scheme
    # First, so that a run which ends while this is drawn is drawn once more.
    active = next((run for run in record.runs if run.is_active), None) if record else None
    runs: dict[str, Run | None] = dict.fromkeys(SIDES)
    if record:
        runs = {"left": record.baseline, "right": record.marked.get(form.method)}
    sides, changes = sides_of(record, form.method), visitor.changes(form, form.method)

    screen = Screen(is_busy=bool(active), is_stale=bool(changes))
    screen.can_export = bool(sides) and not changes
    screen.answers = {name: r.answer.trace.text for name, r in runs.items() if r and r.answer}
    state = {"changes": changes, "mistake": visitor.mistake(form), "run": runs["right"]}
    screen.regions["status"] = render("microscope/status.html", active=active, **state)
    screen.regions["notice"] = render("microscope/notice.html", **state)

    by_token = TokenStages(sides[1]) if sides and scheme.unit == "token" else None
    screen.regions["about"] = render("microscope/about.html", scheme=scheme, line=one_line(scheme))
    screen.regions["introduction"] = render(
        "microscope/introduction.html",
        scheme=scheme,
        stage=form.stage,
        facts=by_token.prf_facts() if by_token and form.stage == "key" else {},
    )
    for name in SIDES:
        screen.regions[f"{name}-heading"] = render(
            "microscope/heading.html",
            title=scheme.title if name == "right" else "No watermark",
            run=runs[name],
            controls=controls_of(scheme),
            stream=by_token.stream_note() if by_token and name == "right" else None,
        )
        if not sides:
            screen.regions[f"{name}-stage"] = _unfinished(runs[name], form)

    screen.controls += ["editors"] * (form.stage == "edit")
    screen.controls += ["reader"] * (form.stage in ("result", "edit") and scheme.unit == "token")
    if record and sides:
        if form.stage in ("result", "edit"):
            _draw_verdicts(screen, sides, visitor, record, form)
        elif by_token:
            _draw_step(screen, sides, form)
        else:
            _draw_sentences(screen, sides, form)
    return screen


def sides_of(record: Record | None, method: str) -> list[Side]:
    """The left and right side under this method, or none until both answers are there."""
    run = record.marked.get(method) if record else None
    if not (record and record.baseline.answer and run and run.answer and run.answer.checker):
        return []
    return [Side(name, record.baseline.answer, run.answer, run.answer.checker) for name in SIDES]


def watermark_file_name(method: str) -> str:
    """What "Save key" calls its file."""
    return f"watermark-{method}.json"


def _unfinished(run: Run | None, form: Form) -> str:
    """As much of an answer as there is, or else what to do next."""
    steps = list(run.steps) if run and form.stage != "edit" else []
    ids = [step.chosen.id for step in steps if isinstance(step, TokenStep)]
    candidates = [
        step
        for index, step in enumerate(steps)
        if isinstance(step, Candidate)
        if step.outcome != "rejected" or index >= len(steps) - RECENT_CANDIDATES
    ]
    text = decode(run.tokenizer, ids) if run and ids else ""
    return render("microscope/unfinished.html", run=run, text=text, candidates=candidates)


def _draw_step(screen: Screen, sides: list[Side], form: Form) -> None:
    both = [TokenStages(side) for side in sides]
    screen.last_step = max(len(stages.trace.steps) for stages in both)
    screen.step = min(max(form.step or both[1].telling_step() + 1, 1), screen.last_step)
    screen.controls.append("step")
    if form.stage == "sampling" and form.scheme.mechanism == "green list":
        screen.controls.append("delta")
        screen.delta = both[1].wm.parameters["delta"]
    step = screen.step - 1
    for name, stages in zip(SIDES, both, strict=True):
        screen.regions[f"{name}-strip"] = stages.strip(step)
        if step >= len(stages.trace.steps):
            html = render("microscope/message.html", text="This answer has ended by that step.")
        elif form.stage == "key":
            html = stages.key(step, form.token)
        else:
            html = stages.sampling(step, form.delta)
        screen.regions[f"{name}-stage"] = html


def _draw_sentences(screen: Screen, sides: list[Side], form: Form) -> None:
    for side in sides:
        stages = SentenceStages(side)
        screen.regions[f"{side.name}-stage"] = (
            stages.key() if form.stage == "key" else stages.sampling()
        )
    if form.stage == "key" and form.scheme.mechanism == "clusters":
        examples = SentenceStages(sides[1]).cluster_examples()
        screen.regions["overview"] = render("microscope/clusters.html", examples=examples)


def _draw_verdicts(
    screen: Screen, sides: list[Side], visitor: Visitor, record: Record, form: Form
) -> None:
    with_reader = form.reader and "reader" in screen.controls
    screen.regions["how"] = render(
        "microscope/how.html",
        searches=sides[1].checker.searches,
        with_reader=with_reader,
        command=_command(sides[1], record, with_reader),
    )
    if form.stage == "result":
        for side in sides:
            text = side.answer.trace.text
            screen.regions[f"{side.name}-stage"] = _verdict(side, text, with_reader)
        return

    # The marked side of every method whose answer the form still describes.
    methods = [m for m in record.marked if m == form.method or not visitor.changes(form, m)]
    current = [side for method in methods for side in sides_of(record, method)[1:]]
    screen.regions["overview"] = render(
        "microscope/survival.html",
        rows=[(side.checker.watermark, editing.survival(side)) for side in current],
        method=form.method,
    )
    others = [side.checker for side in current if side.checker is not sides[1].checker]
    for side in sides:
        text = editor_text(form, side.name, side.answer.trace.text)
        if len(text) > editing.MAX_TEXT:
            screen.regions[f"{side.name}-stage"] = problem(editing.TOO_LONG)
            continue
        screen.regions[f"{side.name}-stage"] = _verdict(side, text, with_reader)
        results = [(checker.watermark, checker.check(text)) for checker in others]
        screen.regions[f"{side.name}-others"] = render("microscope/others.html", results=results)


def editor_text(form: Form, side: SideName, answer: str) -> str:
    """What one side's editor holds."""
    typed = form.typed.get(side)
    return answer if typed is None else typed


def problem(text: str) -> str:
    """A message that something went wrong, as HTML."""
    return render("microscope/message.html", text=text, is_problem=True)


def _verdict(side: Side, text: str, with_reader: bool) -> str:
    try:
        result = side.checker.check(text, with_reader=with_reader)
    except (TypeError, ValueError) as error:  # not every model can be a reader
        return problem(str(error))
    return (TokenStages if result.unit == "token" else SentenceStages)(side).result(result)


def _command(side: Side, record: Record, with_reader: bool) -> str:
    """The command that gives the page's verdict."""
    words = ["hfwm", "detect", "-w", watermark_file_name(side.checker.watermark.name), "text.txt"]
    words += ["--model", record.settings.model, f"--prompt={record.settings.prompt}"] * with_reader
    return shlex.join(words)
