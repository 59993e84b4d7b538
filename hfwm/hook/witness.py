"""Lets `apply` see that marking really happened, whatever decoding loop a call brought along."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_WITNESSES: ContextVar[tuple[set[str], ...]] = ContextVar("hfwm_witnesses", default=())


def report_marking(unit: str) -> None:
    """Tell the calls that are running here that a "token" or "sentence" watermark is at work."""
    for witness in _WITNESSES.get():
        witness.add(unit)


@contextmanager
def witness_marking() -> Iterator[set[str]]:
    """Give a set that collects what is reported inside this context."""
    witness: set[str] = set()
    token = _WITNESSES.set((*_WITNESSES.get(), witness))
    try:
        yield witness
    finally:
        _WITNESSES.reset(token)
