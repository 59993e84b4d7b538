"""Lee et al. (2024)."""

from hfwm.errors import require
from hfwm.schemes.kirchenbauer import GreenListScheme


class SWEET(GreenListScheme):
    """A green list that leaves confident steps alone, which keeps code correct.

    A `Detector` with a model scores only the steps that it finds uncertain too.

    Args:
        entropy_threshold: Mark where the entropy before temperature, in nats, is above this.
    """

    gamma: float = 0.5
    entropy_threshold: float = 0.9

    def check_parameters(self) -> None:
        super().check_parameters()
        require(0 <= self.entropy_threshold < 20, "entropy_threshold must be from 0 to 20 nats.")

    @property
    def min_entropy(self) -> float:
        return self.entropy_threshold
