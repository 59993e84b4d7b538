"""The page's layout."""

from typing import Any

import gradio as gr

from hfwm.microscope.stages import STAGES
from hfwm.microscope.study import METHODS

MODELS = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "Qwen/Qwen2.5-0.5B-Instruct",
)
MAX_DELTA = 10
PROMPT = "Write a short story about a lighthouse keeper who finds a message in a bottle."
TITLE = "<h1>hfwm microscope</h1><p>See inside a text watermark.</p>"
LIMITS = (
    '<p class="note"><b>What this is not.</b> It checks for the mark of one known key. It is no '
    "general detector of AI text, and no detection does not mean that a person wrote the text. "
    "These screens give the key away, so keep to a throwaway one.</p>"
)
# One listener, which outlives each redraw, reports clicks. A redraw scrolls to the current step.
PANE_SCRIPT = """element.addEventListener("click", (event) => {
    const target = event.target.closest("[data-step], [data-token]");
    if (target) trigger("click", {...target.dataset});
});
new MutationObserver(() => {
    const word = element.querySelector(".current"), strip = word?.closest(".strip");
    if (strip && Math.abs(word.offsetTop - strip.scrollTop - 55) > 60)
        strip.scrollTop = word.offsetTop - 55;
}).observe(element, {childList: true, subtree: true, attributeFilter: ["class"]});"""


def view(name: str, content: str = "", script: str | None = None) -> gr.HTML:
    return gr.HTML(
        content,
        html_template='<div class="hfwm">${value}</div>',
        js_on_load=script,
        apply_default_css=False,
        elem_id=name,
    )


class Controls:
    """Build it inside `gr.Blocks`. Each pair is the baseline's and then the watermark's."""

    def __init__(self, model: str) -> None:
        with gr.Row(elem_id="all"):
            with gr.Column(scale=0, min_width=300, elem_id="setup"):
                self._setup(model)
            with gr.Column(min_width=480):
                self._screen()

    def _setup(self, model: str) -> None:
        def slider(label: str, *limits: float, **more: Any) -> gr.Slider:
            return gr.Slider(*limits, label=label, buttons=[], **more)

        view("title", TITLE)
        models = list(dict.fromkeys((model, *MODELS)))
        names = gr.Dropdown(models, value=model, label="Model", allow_custom_value=True)
        prompt = gr.Textbox(PROMPT, label="Prompt", lines=3, max_lines=8)
        self.key = gr.Textbox(label="Key", type="password", placeholder="Empty: a throwaway one")
        with gr.Accordion("Sampling", open=False):
            seed = gr.Number(0, label="Seed", precision=0)
            length = slider("New tokens", 16, 512, 256, step=1, precision=0)
            temperature = slider("Temperature", 0.1, 2, 0.8, step=0.05)
            top_k = slider("Top-k (0 is off)", 0, 200, 50, step=1, precision=0)
            top_p = slider("Top-p", 0.1, 1, 0.95, step=0.01)
        self.setup = [names, prompt, seed, length, temperature, top_k, top_p]
        with gr.Row():
            self.run = gr.Button("Run", variant="primary", min_width=80, size="md")
            self.cancel = gr.Button("Cancel", min_width=80, size="md")
        self.status = view("status")
        with gr.Row(elem_id="exports"):
            labels = ("Export run", "Export baseline", "Save key")
            self.downloads = [gr.Button(label, size="sm", min_width=60) for label in labels]
        view("limits", LIMITS)

    def _screen(self) -> None:
        def tabs(name: str, choices: list[str]) -> gr.Radio:
            return gr.Radio(choices, value=choices[0], label=name, container=False, elem_id=name)

        self.method, self.stage = tabs("method", list(METHODS)), tabs("stage", list(STAGES))
        self.introduction = view("introduction")
        with gr.Row(elem_id="knobs"):
            self.step = gr.Slider(1, 512, 1, step=1, label="Step", buttons=[], elem_id="step")
            self.delta = gr.Slider(
                0, MAX_DELTA, 2, step=0.25, label="δ", buttons=[], elem_id="delta"
            )
            label = "Read with the model, which knows where the writer had a choice"
            self.reader = gr.Checkbox(label=label, elem_id="reader")
        self.panes, self.editors, self.scores = [], [], []
        with gr.Row(equal_height=False):
            for side, label in (("left", "Unmarked text"), ("right", "Marked text")):
                with gr.Column(min_width=400, elem_classes="side", elem_id=f"{side}-side"):
                    self.panes.append(view(side, script=PANE_SCRIPT))
                    with gr.Column(elem_classes="editing"):
                        box = gr.Textbox(
                            label=label,
                            lines=7,
                            max_lines=7,
                            container=False,
                            autoscroll=False,
                            interactive=True,
                        )
                        self.scores.append(view(f"{side}-scores"))
                    self.editors.append(box)
