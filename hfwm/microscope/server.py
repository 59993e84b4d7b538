"""The four functions that the page's script calls. Each takes JSON and gives JSON."""

import json
import os
import secrets
from collections.abc import Mapping
from dataclasses import asdict
from functools import lru_cache

from hfwm.errors import require
from hfwm.evaluation.edits import DESCRIPTIONS
from hfwm.loading import Model, ModelLike, Tokenizer, TokenizerLike, open_model, open_tokenizer
from hfwm.microscope.controls import Control, controls_of
from hfwm.microscope.editing import apply_edit
from hfwm.microscope.form import Form, Settings
from hfwm.microscope.screen import draw, editor_text, sides_of, watermark_file_name
from hfwm.microscope.sides import SIDES, Side
from hfwm.microscope.visitor import Visitor
from hfwm.schemes.registry import marking_schemes
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.schemes.watermark import Watermark
from hfwm.secrecy import Json, PathLike
from hfwm.semantic.centroids import Centroids, open_centroids
from hfwm.views.rendering import render

MODELS = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "Qwen/Qwen2.5-0.5B-Instruct",
)
PROMPT = "Write a short story about a lighthouse keeper who finds a message in a bottle."
MOST_VISITORS = 64


class Server:
    """Keeps each tab's `Visitor`, and the one model that is loaded. See `open_microscope`."""

    def __init__(
        self,
        model: ModelLike | None = None,
        tokenizer: TokenizerLike | None = None,
        centroids: Centroids | PathLike | None = None,
    ) -> None:
        self._model = model = MODELS[0] if model is None else model
        name = os.fspath(model) if isinstance(model, str | os.PathLike) else model.name_or_path
        require(
            name or tokenizer is not None,
            "This model has no name to find its tokenizer by. Pass the tokenizer too.",
        )
        self._model_name, self._tokenizer = name or type(model).__name__, tokenizer
        opener = lru_cache(maxsize=1)(self._open)
        fixed = {} if centroids is None else {"centroids": open_centroids(centroids)}
        self.visitor = lru_cache(MOST_VISITORS)(lambda name: Visitor(opener, fixed))
        # A tab stores its form under this name, so that a later server starts afresh.
        self._name = secrets.token_hex(8)

    def open_page(self, _: Json = None) -> dict[str, Json]:
        """The form, with the schemes that are defined by now, and a name for a new visitor."""
        groups: dict[str, list[type[Watermark]]] = {}
        schemes = sorted(marking_schemes(), key=lambda s: (s.unit != "token", s.mechanism))
        for scheme in schemes:
            group = scheme.mechanism if scheme.unit == "token" else "sentences"
            groups.setdefault(group, []).append(scheme)
        html = render(
            "microscope/form.html",
            models=list(dict.fromkeys((self._model_name, *MODELS))),
            prompt=PROMPT,
            sampling=controls_of(Settings).values(),
            groups=groups,
            parameters={scheme: _parameter_controls(scheme) for scheme in schemes},
            edits=DESCRIPTIONS,
        )
        return {"html": html, "server": self._name, "visitor": secrets.token_hex(16)}

    def redraw(self, request: Mapping[str, Json]) -> dict[str, Json]:
        """Do what a `Form` asks for, and draw the `Screen`."""
        form = Form(**request)  # type: ignore[arg-type]
        visitor = self.visitor(form.visitor)
        visitor.act(form)
        return asdict(draw(visitor, form))

    def edit_texts(self, request: Mapping[str, Json]) -> dict[str, Json]:
        """Give both editors' "texts" after the edit of this "name", or else the "problem"."""
        form = Form(**request["form"])  # type: ignore[arg-type]
        try:
            sides = self._sides(form)
            texts = [editor_text(form, side.name, side.answer.trace.text) for side in sides]
            edited = apply_edit(str(request["name"]), texts, sides[0].baseline)
        except ValueError as error:
            return {"problem": str(error)}
        return {"texts": dict(zip(SIDES, edited, strict=True))}

    def make_file(self, request: Mapping[str, Json]) -> dict[str, Json]:
        """Give the "file" and "content" of the "run", "baseline" or "key", or the "problem"."""
        form = Form(**request["form"])  # type: ignore[arg-type]
        try:
            require(not self.visitor(form.visitor).changes(form, form.method), "Press Run first.")
            left, right = self._sides(form)
        except ValueError as error:
            return {"problem": str(error)}
        if request["name"] == "key":
            content = right.checker.watermark.file_text(right.answer.tokenizer)
            return {"file": watermark_file_name(form.method), "content": content}
        side, name = (left, "baseline") if request["name"] == "baseline" else (right, form.method)
        return {"file": f"run-{name}.json", "content": json.dumps(side.answer.trace.export())}

    def _sides(self, form: Form) -> list[Side]:
        sides = sides_of(self.visitor(form.visitor).record, form.method)
        require(sides, "This method has no finished answer yet.")
        return sides

    def _open(self, name: str) -> tuple[Model, Tokenizer]:
        if name != self._model_name:
            return open_model(name), open_tokenizer(name)
        tokenizer = name if self._tokenizer is None else self._tokenizer
        return open_model(self._model), open_tokenizer(tokenizer)


def _parameter_controls(scheme: type[Watermark]) -> list[Control]:
    """The scheme's controls, with those that every token scheme has last."""
    shared = TokenScheme.parameter_names()
    return sorted(controls_of(scheme).values(), key=lambda control: control.name in shared)
