"""One half of the screen, once both answers are there."""

from dataclasses import dataclass
from typing import Literal

from hfwm.microscope.checker import Checker
from hfwm.microscope.runs import Answer

SideName = Literal["left", "right"]
SIDES: tuple[SideName, ...] = ("left", "right")


@dataclass(frozen=True, repr=False)
class Side:
    """The unmarked answer on the left, or the marked one on the right, seen through one method."""

    name: SideName
    baseline: Answer
    marked: Answer
    checker: Checker

    @property
    def is_marked(self) -> bool:
        """Whether this side's answer was generated with the watermark."""
        return self.name == "right"

    @property
    def answer(self) -> Answer:
        """This side's answer."""
        return self.marked if self.is_marked else self.baseline
