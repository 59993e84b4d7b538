"""Refusing bad input, with a message that names the cause."""

from importlib.util import find_spec


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def require_extra(extra: str, module: str, feature: str) -> None:
    if find_spec(module) is None:
        raise ImportError(
            f'{feature} needs the extra "{extra}": pip install ".[{extra}]" in a clone.'
        )
