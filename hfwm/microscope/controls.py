"""The page's controls, made from a dataclass's fields, their bounds and its docstring."""

import inspect
import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, fields
from functools import cache
from typing import get_type_hints

from pydantic import PydanticUserError, TypeAdapter

from hfwm.secrecy import Json

# A first sentence of up to this many characters says too little by itself.
SHORT_SENTENCE = 60
_BOUNDS = {
    "minimum": "from",
    "exclusiveMinimum": "above",
    "maximum": "up to",
    "exclusiveMaximum": "under",
}
# For each type of JSON Schema: how its text is read, and what an error calls it.
_TYPES = {
    "integer": (int, "a whole number"),
    "number": (float, "a number"),
    "string": (str, "text"),
    "array": (json.loads, "a list, written as JSON"),
}


@dataclass(frozen=True)
class Control:
    """One field that a visitor can set.

    Attributes:
        kind: A type of JSON Schema.
        default: As the text that the control holds at first.
        bounds: The limits on a number, by their names in JSON Schema.
        choices: The values that it can take by their labels, if there are only a few.
        is_optional: Whether it may be left empty, for None.
    """

    name: str
    label: str
    help: str
    kind: str
    default: str
    bounds: Mapping[str, float]
    choices: Mapping[str, Json]
    is_optional: bool

    @property
    def range_in_words(self) -> str:
        """As in "above 0, under 1"."""
        limits = (f"{word} {self.bounds[b]:,}" for b, word in _BOUNDS.items() if b in self.bounds)
        return ", ".join(limits)

    def parse(self, text: str) -> Json:
        """Read what the control holds. The bounds are left to the dataclass to check."""
        if self.is_optional and not text.strip():
            return None
        if self.choices:
            return self.choices[text]
        read, expected = _TYPES[self.kind]
        try:
            return read(text)  # type: ignore[operator]
        except ValueError:
            raise ValueError(f"{self.label} must be {expected}.") from None


@cache
def controls_of(owner: type) -> dict[str, Control]:
    """A control for each field of a dataclass that has a default, and a type that text can hold."""
    hints, controls = get_type_hints(owner, include_extras=True), {}
    for field in fields(owner):
        if field.default is not MISSING and not field.metadata.get("not_saved"):
            with suppress(PydanticUserError):  # a type that has no JSON Schema
                if control := _control(owner, field, hints[field.name]):
                    controls[field.name] = control
    return controls


def one_line(scheme: type) -> str:
    """What a scheme does: the start of what follows its docstring's summary, or else that."""
    prose = re.split(r"^\w+:$", _docstring(scheme), flags=re.MULTILINE)[0].strip()
    paragraph = " ".join(prose.split("\n\n")[:2][-1].replace("`", "").split())
    sentences = re.split(r"(?<=\.) (?=[A-Z])", paragraph)
    return " ".join(sentences[: 1 if len(sentences[0]) > SHORT_SENTENCE else 2])


def _control(owner: type, field: Field[object], hint: object) -> Control | None:
    whole = TypeAdapter[object](hint).json_schema()  # type: ignore[arg-type]
    schema, *alternatives = whole.get("anyOf", [whole])
    choices = {str(value): value for value in schema.get("enum", ())}
    if schema.get("type") == "boolean":
        choices = {"no": False, "yes": True}
    if not choices and schema.get("type") not in _TYPES:
        return None

    default = field.default if isinstance(field.default, str) else json.dumps(field.default)
    default = next((text for text, value in choices.items() if value == field.default), default)
    return Control(
        name=field.name,
        label=field.metadata.get("label") or _label(field.name),
        help=_argument_help(owner, field.name),
        kind=schema.get("type", "string"),
        default="" if field.default is None else default,
        bounds={name: value for name, value in (whole | schema).items() if name in _BOUNDS},
        choices=choices,
        is_optional={"type": "null"} in alternatives,
    )


def _label(name: str) -> str:
    try:
        return f"{unicodedata.lookup(f'GREEK SMALL LETTER {name}')} ({name})"
    except KeyError:
        return name.replace("_", " ").capitalize()


def _argument_help(owner: type, name: str) -> str:
    """The argument's entry in the docstring of this class, or of the nearest base that has one."""
    for base in owner.__mro__:
        if entry := re.search(rf"^    {name}: (.*(?:\n        .*)*)", _docstring(base), re.M):
            # A pointer such as "See `with_payload`." is of no use on a page.
            text = re.sub(r" (See|Set it by) `[\w.]+`\.", "", " ".join(entry[1].split()))
            return text.replace("`", "")
    return ""


def _docstring(owner: type) -> str:
    # A dataclass without a docstring is given its signature as one.
    text = inspect.cleandoc(owner.__doc__ or "")
    return "" if text.startswith(f"{owner.__name__}(") else text
