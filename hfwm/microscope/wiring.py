"""Which control calls what."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import gradio as gr

from hfwm.microscope import stages
from hfwm.microscope.controls import MAX_DELTA, Controls
from hfwm.microscope.job import Opener
from hfwm.microscope.study import BASELINE, Setup
from hfwm.microscope.visitor import Visitor

QUIETLY: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}
# Drawing skips the queue, and events that come in meanwhile collapse into the last.
AT_ONCE: dict[str, Any] = QUIETLY | {"queue": False, "trigger_mode": "always_last"}
# Gradio shows an error only if its event went through the queue.
MAY_REFUSE: dict[str, Any] = QUIETLY | {"concurrency_limit": None}
# The browser makes the file, so that the server keeps none that another visitor could fetch.
DOWNLOAD = """(file) => {
    const [name, content] = JSON.parse(file), link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([content], {type: "application/json"}));
    link.download = name;
    link.click();
}"""


def wire(page: gr.Blocks, ui: Controls, opener: Opener, centroids: Any) -> None:
    visitor, token = gr.State(Visitor()), gr.State()

    def begin(visitor: Visitor, key: str, delta: float, *setup: Any) -> None:
        with shown_to_visitor():
            visitor.begin(Setup(*setup), key, delta, centroids)

    def write(visitor: Visitor, method: str, *edited: str) -> Iterator[Any]:
        study = visitor.study
        if study is None:
            yield gr.skip()
            return
        if visitor.in_editor:
            study.drafts |= dict(zip((BASELINE, visitor.in_editor), edited, strict=True))
        visitor.in_editor = None
        job = visitor.start(study, method, opener)
        for status in job.reports():
            yield {ui.status: status}
        if job is visitor.job:
            visitor.in_editor = method if visitor.trace(method) else None
            texts = dict(zip(ui.editors, map(visitor.draft, (BASELINE, method)), strict=True))
            last, first = stages.steps(study, method)
            yield {ui.status: job.outcome(), ui.step: gr.update(maximum=last, value=first), **texts}

    writing: dict[str, Any] = {
        "inputs": [visitor, ui.method, *ui.editors],
        "outputs": [ui.status, ui.step, *ui.editors],
        "concurrency_limit": None,
        "trigger_mode": "multiple",
    }
    begun = ui.run.click(begin, [visitor, ui.key, ui.delta, *ui.setup], **MAY_REFUSE)
    begun.success(write, **writing, **QUIETLY)
    ui.method.change(write, **writing, **QUIETLY)
    ui.cancel.click(Visitor.cancel, visitor, **AT_ONCE)

    moved = [page.load, ui.method.change, ui.stage.change]
    knobs: list[Any] = [ui.step, ui.delta, ui.reader]
    gr.on(moved, stages.introduction, [ui.method, ui.stage], ui.introduction, **AT_ONCE)
    changes = [*moved, ui.status.change, *(knob.change for knob in knobs)]
    focus = [visitor, ui.method, ui.stage, ui.step, token, ui.delta, ui.reader]
    gr.on([*changes, token.change], draw, focus, ui.panes, preprocess=False, **AT_ONCE)
    gr.on([pane.click for pane in ui.panes], pick, None, [ui.step, token], **QUIETLY)
    for editor, scores in zip(ui.editors, ui.scores, strict=True):
        edits = [editor.change, ui.stage.change, ui.status.change]
        gr.on(edits, score, [visitor, ui.method, ui.stage, editor], scores, **AT_ONCE)

    file = gr.Textbox(visible=False)
    for button, make in zip(ui.downloads, (export_run, export_baseline, export_key), strict=True):
        made = button.click(partial(download, make), [visitor, ui.method], file, **MAY_REFUSE)
        made.success(None, file, js=DOWNLOAD)


@contextmanager
def shown_to_visitor() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise gr.Error(str(error), print_exception=False) from None


def draw(
    visitor: Visitor, method: str, stage: str, step: Any, token: Any, delta: Any, reader: bool
) -> list[str]:
    # Half-typed numbers come here too, where Gradio's own check would answer with an error.
    step, delta = max(1, int(step or 1)), min(max(0, delta or 0), MAX_DELTA)
    focus = stages.Focus(method, stage, step, token, delta, reader)
    return [stages.pane(visitor.study, name, focus) for name in (BASELINE, method)]


def pick(event: gr.EventData) -> tuple[Any, Any]:
    if hasattr(event, "token"):
        return gr.skip(), int(event.token)
    return int(event.step), None


def score(visitor: Visitor, method: str, stage: str, text: str) -> Any:
    return stages.scores(visitor.study, method, text or "") if stage == stages.EDIT else gr.skip()


def download(make: Callable[[Visitor, str], tuple[str, str]], visitor: Visitor, method: str) -> str:
    with shown_to_visitor():
        return json.dumps(make(visitor, method))


def export_run(visitor: Visitor, method: str) -> tuple[str, str]:
    return f"run-{method.lower()}.json", visitor.export(method)


def export_baseline(visitor: Visitor, method: str) -> tuple[str, str]:
    return export_run(visitor, BASELINE)


def export_key(visitor: Visitor, method: str) -> tuple[str, str]:
    return f"watermark-{method.lower()}.json", visitor.watermark_file(method)
