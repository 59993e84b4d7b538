"""Zhao et al. (2024)."""

from typing import ClassVar

from hfwm.errors import require
from hfwm.schemes.kirchenbauer import GreenListScheme


class Unigram(GreenListScheme):
    """One green list for every step: the most robust to edits, and the easiest to learn."""

    gamma: float = 0.5
    context_width: int = 0

    min_context_width: ClassVar[int] = 0

    def check_parameters(self) -> None:
        super().check_parameters()
        require(self.context_width == 0, "Unigram has no context. Use Kirchenbauer for one.")
