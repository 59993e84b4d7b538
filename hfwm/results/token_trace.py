"""What the marker did, token by token."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from hfwm.results.trace import Trace
from hfwm.secrecy import Json
from hfwm.views.painting import Look, Painted, paint
from hfwm.views.rendering import render

STEPS_IN_NOTEBOOK = 200


@dataclass(frozen=True, slots=True)
class Option:
    """A token in the running. All but its first three fields are as secret as the key.

    Attributes:
        before: Its chance under the sampling settings alone, and `after` under the mark too.
        numbers: Its PRF value under each of the scheme's keys, where the scheme has such.
        evidence: What the plain test would count for it. None while there is no context.
    """

    id: int
    text: str
    before: float
    after: float = field(repr=False)
    numbers: tuple[float, ...] = field(default=(), repr=False)
    evidence: float | None = field(default=None, repr=False)

    @property
    def prf_names(self) -> list[str]:
        """What a table calls each of the `numbers`."""
        if len(self.numbers) == 1:
            return ["u"]
        return [f"u, key {chr(ord('A') + index)}" for index in range(len(self.numbers))]


@dataclass(frozen=True, slots=True)
class TokenStep:
    """One token of the answer.

    Attributes:
        text: What it adds to the answer. A character of several tokens comes with the last.
        marked: False where the step was left to plain sampling.
        likeliest: The model's favourites, best first, whatever the key.
        lifted: Other tokens that the mark made likely. As secret as the key.
        route: Which of two keys the coin picked, under a scheme that tosses one.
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
class TokenTrace(Trace[TokenStep]):
    """An answer under a token watermark or under none, with a `TokenStep` for each token."""

    @property
    def text(self) -> str:
        return "".join(step.text for step in self.steps)

    @property
    def ids(self) -> list[int]:
        """The answer's tokens."""
        return [step.chosen.id for step in self.steps]

    def html(self, *, reveal: bool = False, whole: bool = True) -> str:
        styles = ["" if step.marked else "unscored" for step in self.steps]
        return render(
            "token_trace.html",
            trace=self,
            answer=paint_steps(self.steps, styles),
            steps=self.steps if whole else self.steps[:STEPS_IN_NOTEBOOK],
            reveal=reveal,
        )

    def _export_step(self, step: TokenStep, reveal: bool) -> Json:
        record: dict[str, Json] = {"id": step.chosen.id, "text": step.text, "marked": step.marked}
        record["options"] = [
            asdict(o) if reveal else {"id": o.id, "text": o.text, "before": o.before}
            for o in step.options(reveal)
        ]
        return record | ({"route": step.route} if reveal else {})


def paint_steps(steps: Sequence[TokenStep], styles: Sequence[str]) -> Painted:
    """An answer's text, with each token in its style and with its step on hover."""
    spans, start = [], 0
    for number, (step, style) in enumerate(zip(steps, styles, strict=True), 1):
        hover = f"Step {number}: the model gave it {step.chosen.before:.1%}"
        spans.append((start, start + len(step.text), Look(style, hover, number)))
        start += len(step.text)
    return paint("".join(step.text for step in steps), spans)
