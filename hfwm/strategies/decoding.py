"""The one decoding loop, for sentences, best-of-N and traces."""

from collections.abc import Container

from torch import Tensor

from hfwm.hook.call import Call
from hfwm.hook.rows import Rows


class Decoding:
    """Continues rows a token at a time. A row leaves the batch when it ends or is dropped.

    Attributes:
        answers: The new tokens of every row that it began with, an end-of-text token included.
        live: Which of those are still in `rows`, in order.
        stopped: Which of those the call's stopping criteria ended.
    """

    def __init__(self, call: Call, rows: Rows) -> None:
        self.call, self.rows = call, rows
        self.live = list(range(len(rows.ids)))
        self.answers: list[list[int]] = [[] for _ in self.live]
        self.stopped: set[int] = set()

    def step(self, tokens: Tensor | None = None) -> None:
        """Append these [live, 1] tokens, or else freshly drawn ones."""
        tokens = self.call.draw(self.rows) if tokens is None else tokens
        self.rows.extend(tokens)
        ends = self.call.stops(self.rows)
        for row, token, has_ended in zip(self.live, tokens[:, 0].tolist(), ends, strict=True):
            self.answers[row].append(token)
            if has_ended:
                self.stopped.add(row)
        self.drop(self.stopped)

    def drop(self, finished: Container[int]) -> None:
        places = [place for place, row in enumerate(self.live) if row not in finished]
        if 0 < len(places) < len(self.live):
            self.rows.keep(places)
        self.live = [self.live[place] for place in places]

    def finish(self) -> list[list[int]]:
        while self.live:
            self.step()
        return self.answers
