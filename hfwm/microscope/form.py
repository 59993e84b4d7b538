"""What the browser sends with every request, and the settings and watermark that it means."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import Field

from hfwm.errors import require
from hfwm.keys import Key
from hfwm.microscope.controls import controls_of
from hfwm.schemes.parameters import checked_parameters
from hfwm.schemes.registry import find_scheme
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.schemes.watermark import Watermark
from hfwm.secrecy import refuse_key

Stage = Literal["key", "sampling", "result", "edit"]
MAX_PROMPT = 20_000
# Every keystroke in an editor searches the text for each voice and payload.
MAX_PAGE_STREAMS = 2**18


@dataclass(frozen=True, repr=False)
class Form:
    """The state of every control on one visitor's page.

    Attributes:
        visitor: A random name for the browser's tab.
        action: "run" and "cancel" are the buttons, and "open" is the choice of another method.
        sampling: The text in each control of `Settings`.
        parameters: For each method by its scheme's name, the text in each of its controls.
        step: Counts from 1. None leaves the choice to the server.
        token: The token whose arithmetic is shown, if it is not the chosen one.
        delta: The δ with which to try the step again.
        typed: The text in each side's editor, if the visitor has changed it.
    """

    visitor: str
    model: str
    prompt: str
    method: str
    key: str = ""
    sampling: Mapping[str, str] = field(default_factory=dict)
    parameters: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    action: Literal["look", "run", "open", "cancel"] = "look"
    stage: Stage = "key"
    step: int | None = None
    token: int | None = None
    delta: float | None = None
    reader: bool = False
    typed: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def scheme(self) -> type[Watermark]:
        """The scheme of the method that is open."""
        return scheme_named(self.method)


@dataclass(frozen=True)
class Settings:
    """All that the unmarked answer depends on.

    Args:
        seed: Fixes the random numbers, so that a run can be repeated.
        max_new_tokens: The longest that an answer may be. Longer ones hold more evidence.
        temperature: Higher makes the model's choices more random, and a mark stronger.
        top_k: Choose among this many of the likeliest tokens. 0 allows all.
        top_p: Choose among the likeliest tokens that together have this chance.
    """

    model: str
    prompt: str
    seed: Annotated[int, Field(ge=0, lt=10**9)] = 0
    max_new_tokens: Annotated[int, Field(ge=16, le=512)] = field(
        default=256, metadata={"label": "New tokens"}
    )
    temperature: Annotated[float, Field(ge=0.1, le=2)] = 0.8
    top_k: Annotated[int, Field(ge=0, le=200)] = field(default=50, metadata={"label": "Top-k"})
    top_p: Annotated[float, Field(ge=0.1, le=1)] = field(default=0.95, metadata={"label": "Top-p"})

    @classmethod
    def of(cls, form: Form) -> Self:
        """Read the form, or raise a ValueError that says what is wrong in it."""
        require(form.model.strip(), "Choose a model.")
        refuse_key(form.model, "a model's name")
        require(form.prompt.strip(), "The prompt is empty.")
        require(len(form.prompt) <= MAX_PROMPT, f"A prompt may have {MAX_PROMPT:,} characters.")
        settings = cls(form.model.strip(), form.prompt, **_values(cls, form.sampling))  # type: ignore[arg-type]
        checked_parameters(settings)
        return settings


def watermark_of(form: Form, method: str, key: Key, fixed: Mapping[str, object]) -> Watermark:
    """One method with the form's parameters, and with those of the `fixed` ones that it takes."""
    scheme = scheme_named(method)
    arguments = {name: value for name, value in fixed.items() if name in scheme.parameter_names()}
    wm = scheme(key, **arguments, **_values(scheme, form.parameters.get(method, {})))  # type: ignore[arg-type]
    if isinstance(wm, TokenScheme):
        require(wm.payload is not None or not wm.payload_bits, "Payload bits need a payload.")
        require(
            wm.voices * 2**wm.payload_bits <= MAX_PAGE_STREAMS,
            f"This page tries {MAX_PAGE_STREAMS:,} voices and payloads at most. Use fewer bits.",
        )
    return wm


def scheme_named(name: str) -> type[Watermark]:
    """The scheme that the page calls so."""
    if (scheme := find_scheme(name)) is None:
        raise ValueError("That method is no longer defined. Load the page again.")
    return scheme


def _values(owner: type, texts: Mapping[str, str]) -> dict[str, object]:
    controls = controls_of(owner)
    return {name: controls[name].parse(text) for name, text in texts.items() if name in controls}
