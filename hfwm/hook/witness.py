"""Lets `apply` see that marking really happened, whatever decoding loop a call brought along."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Step(NamedTuple):
    """What marking did for one token of one answer.

    Attributes:
        context: What the PRF takes, or None where the detector leaves the token out.
    """

    context: list[int] | None = None
    is_marked: bool = False


# Called with a marking processor, its [rows, length] ids, and a `Step` for each row.
Observer = Callable[..., None]
OBSERVER: ContextVar[Observer | None] = ContextVar("hfwm_observer", default=None)
_WITNESSES: ContextVar[tuple[set[str], ...]] = ContextVar("hfwm_witnesses", default=())


def report_marking(unit: str) -> None:
    """Tell the calls that are running here that a "token" or "sentence" watermark is at work.

    "receipt" tells them that the receipts of their answers are seen to.
    """
    for witness in _WITNESSES.get():
        witness.add(unit)


@contextmanager
def witness_marking() -> Iterator[set[str]]:
    """Give a set that collects what is reported inside this context."""
    witness: set[str] = set()
    with setting(_WITNESSES, (*_WITNESSES.get(), witness)):
        yield witness


@contextmanager
def setting[Value](variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """Give a context variable a value inside this context."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
