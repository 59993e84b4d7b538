"""Checks a scheme's parameters against their annotations. The key never passes through here."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from types import GenericAlias
from typing import Annotated, cast, get_type_hints

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

# A share of the vocabulary, or the like: more than none and less than all.
Share = Annotated[float, Field(gt=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]

# The metadata of a field that files and results leave out while it has its default. A parameter
# that is added to a released scheme has it, so that what was stored before stays the same.
OMITTED_AT_DEFAULT = {"omitted_at_default": True}
# The metadata of a field that says how to run the scheme, and is no part of the mark.
NOT_SAVED = {"not_saved": True}

_CONFIG = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)


def checked_parameters(watermark: object) -> dict[str, object]:
    """Each saved parameter as its annotated type, or a ValueError that names it and no value."""
    scheme: type = type(watermark)
    checked, problem = {}, None
    for name, adapter in _validators(scheme).items():
        value = getattr(watermark, name)
        value = value.item() if isinstance(value, np.generic) else value
        try:
            # Strictly, or "0.1" and True would pass for numbers. But JSON has lists for tuples.
            [checked[name]] = adapter.validate_python(
                (value,), strict=not isinstance(value, list | tuple | dict)
            )
        except ValidationError as error:
            problem = f"{name}: {error.errors()[0]['msg'].removeprefix('Value error, ')}"
            break
    if problem:
        # Raised out here, so that it does not link to pydantic's error, which holds the value.
        raise ValueError(problem.removesuffix(".") + ".")
    return checked


def hide_constraints(function: Callable[..., None]) -> None:
    """Have `help()` show a parameter as `float`, without the pydantic objects that bound it."""
    for name, hint in function.__annotations__.items():
        if hasattr(hint, "__metadata__"):
            function.__annotations__[name] = hint.__origin__


@cache
def _validators(scheme: type) -> dict[str, TypeAdapter[tuple[object]]]:
    hints = get_type_hints(scheme, include_extras=True)
    names = [f.name for f in fields(scheme) if f.name != "key" and "not_saved" not in f.metadata]
    # Each in a tuple, because pydantic takes no config for a type that is itself a dataclass.
    tuples = {name: cast(type[tuple[object]], GenericAlias(tuple, hints[name])) for name in names}
    return {name: TypeAdapter(hint, config=_CONFIG) for name, hint in tuples.items()}
