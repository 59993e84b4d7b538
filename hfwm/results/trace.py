"""What the traces of tokens and of sentences share."""

from abc import abstractmethod
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from hfwm.results.detection import Detection
from hfwm.results.viewable import Viewable
from hfwm.secrecy import Json

FORMAT, FORMAT_VERSION = "hfwm-trace", 1


@dataclass(frozen=True)
class Trace[Step](Viewable):
    """One answer, with a record of each step. It displays itself in a notebook.

    Attributes:
        steps: One for each token or sentence.
        provenance: The scheme, parameters, model, prompt, sampling settings and seed.
        detection: What the detector says of the answer, in a marked trace from `hfwm.trace`.
    """

    steps: tuple[Step, ...] = field(repr=False)
    provenance: dict[str, Any] = field(repr=False, hash=False)
    detection: Detection | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def text(self) -> str:
        """The answer."""

    def export(self, *, reveal: bool = False) -> dict[str, Json]:
        """Return what `save` writes as JSON, from which `hfwm.retrace` generates the answer again.

        Args:
            reveal: Include what the key decided at each step, which is as secret as the key.
        """
        return {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            **deepcopy(self.provenance),
            "text": self.text,
            "detection": None if self.detection is None else self.detection.export(reveal=reveal),
            "steps": [self._export_step(step, reveal) for step in self.steps],
        }

    @abstractmethod
    def _export_step(self, step: Step, reveal: bool) -> Json: ...
