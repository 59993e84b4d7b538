"""The one decoding loop, for sentences, best-of-N and traces."""

import threading
from collections.abc import Container

from torch import Tensor

from hfwm.hook.batch import Batch
from hfwm.hook.strategy_call import StrategyCall


class Decoding:
    """Continues a batch a token at a time. A row leaves the batch when it ends or is dropped.

    Attributes:
        answers: The new tokens of every row that it began with, an end-of-text token included.
        live: Which of those are still in `batch`, in order.
        ended: Which of those the call's stopping criteria ended.
    """

    def __init__(self, call: StrategyCall, batch: Batch) -> None:
        self.call, self.batch = call, batch
        self.live = list(range(len(batch.ids)))
        self.answers: list[list[int]] = [[] for _ in self.live]
        self.ended: set[int] = set()

    def step(self, tokens: Tensor | None = None) -> None:
        """Append these [live, 1] tokens, or else freshly sampled ones."""
        tokens = self.call.sampler(self.batch) if tokens is None else tokens
        self.batch.extend(tokens)
        ends = self.call.has_ended(self.batch)
        for row, token, has_ended in zip(self.live, tokens[:, 0].tolist(), ends, strict=True):
            self.answers[row].append(token)
            if has_ended:
                self.ended.add(row)
        self.drop(self.ended)

    def drop(self, rows: Container[int]) -> None:
        """Stop continuing these rows."""
        places = [place for place, row in enumerate(self.live) if row not in rows]
        if 0 < len(places) < len(self.live):
            self.batch.keep(places)
        self.live = [self.live[place] for place in places]

    def finish(self) -> list[list[int]]:
        """Continue every row to its end, and return the answers."""
        while self.live:
            self.step()
        return self.answers


class LastCall[T](threading.local):
    """What a strategy keeps of each thread's last call. A pickle or a deep copy starts empty."""

    def __init__(self) -> None:
        self.records: list[T] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # A model that is saved under `apply` holds its sampler, and traces give the key away.
        return type(self), ()
