"""Refusing bad input, with a message that names the cause."""

from importlib.util import find_spec


def require(condition: object, message: str) -> None:
    """Raise a ValueError with this message unless the condition holds."""
    if not condition:
        raise ValueError(message)


def require_extra(extra: str, module: str, feature: str) -> None:
    """Raise an ImportError that names the extra to install, unless the module is there."""
    if find_spec(module) is None:
        raise ImportError(
            f'{feature} needs the extra "{extra}": pip install ".[{extra}]" in a clone.'
        )
