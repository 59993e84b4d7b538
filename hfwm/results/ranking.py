"""What `BestOfN` chose from."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Answer:
    """One candidate. With `n=1` nothing is scored, and `reward` is None."""

    text: str
    reward: float | None
    ids: tuple[int, ...] = field(repr=False)


@dataclass(frozen=True, slots=True)
class Ranking:
    """The candidates for one returned sequence, in the order sampled and with their copies."""

    candidates: tuple[Answer, ...]

    @property
    def best(self) -> Answer:
        """The first with the highest reward."""
        return max(self.candidates, key=lambda answer: answer.reward or 0.0)

    @property
    def n_distinct(self) -> int:
        """How many of the candidates differ."""
        return len({answer.ids for answer in self.candidates})
