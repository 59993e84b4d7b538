"""What the marker did, token by token."""

from dataclasses import asdict, dataclass, field

from hfwm.results.trace import Trace
from hfwm.secrecy import Json


@dataclass(frozen=True, slots=True)
class Option:
    """A token in the running. All but its first three fields are as secret as the key.

    Attributes:
        before: Its chance under the sampling settings alone, and `after` under the mark too.
        numbers: Its keyed number under each of the scheme's keys, where the scheme has such.
        evidence: What the plain test would count for it. None while there is no context.
    """

    id: int
    text: str
    before: float
    after: float = field(repr=False)
    numbers: tuple[float, ...] = field(default=(), repr=False)
    evidence: float | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class TokenStep:
    """One token of the answer.

    Attributes:
        text: What it adds to the answer. A character of several tokens comes with the last.
        marked: False where the step was left to plain sampling.
        likeliest: The model's favourites, best first, whatever the key.
        lifted: Other tokens that the mark made likely. As secret as the key.
        route: Which of TextSeal's two keys the coin picked.
    """

    text: str
    chosen: Option
    marked: bool
    likeliest: tuple[Option, ...] = field(repr=False)
    lifted: tuple[Option, ...] = field(default=(), repr=False)
    route: int | None = field(default=None, repr=False)

    def options(self, reveal: bool = False) -> list[Option]:
        """The tokens worth showing, the chosen one among them."""
        shown = {*self.likeliest, self.chosen, *(self.lifted if reveal else ())}
        return sorted(shown, key=lambda option: (-option.before, option.id))


@dataclass(frozen=True)
class TokenTrace(Trace):
    steps: tuple[TokenStep, ...] = field(repr=False)

    @property
    def text(self) -> str:
        return "".join(step.text for step in self.steps)

    @property
    def ids(self) -> list[int]:
        return [step.chosen.id for step in self.steps]

    def steps_html(self, reveal: bool, whole: bool) -> str:
        from hfwm.results.trace_views import tokens_html

        return tokens_html(self, reveal, whole)

    def steps_json(self, reveal: bool) -> list[Json]:
        def option(own: Option) -> Json:
            return asdict(own) if reveal else {"id": own.id, "text": own.text, "before": own.before}

        return [
            {"id": step.chosen.id, "text": step.text, "marked": step.marked}
            | {"options": [option(own) for own in step.options(reveal)]}
            | ({"route": step.route} if reveal else {})
            for step in self.steps
        ]
