"""What the traces of tokens and of sentences share."""

from abc import abstractmethod
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from hfwm.results.detection import Detection
from hfwm.results.page import escape
from hfwm.results.viewable import Viewable
from hfwm.secrecy import Json

FORMAT, FORMAT_VERSION = "hfwm-trace", 1


@dataclass(frozen=True)
class Trace(Viewable):
    """One answer. `provenance` has the scheme, parameters, model, sampling settings and seed."""

    steps: tuple[Any, ...] = field(repr=False)
    provenance: dict[str, Any] = field(repr=False, hash=False)
    # What the detector says of the answer, in a trace from `hfwm.trace`.
    detection: Detection | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def steps_html(self, reveal: bool, whole: bool) -> str: ...

    @abstractmethod
    def steps_json(self, reveal: bool) -> list[Json]: ...

    def html(self, *, reveal: bool = False, whole: bool = True) -> str:
        from hfwm.results.detection_view import verdict

        names = ("scheme", "model", "seed")
        facts = (f"{name} {self.provenance.get(name)}" for name in names)
        source = f'<p class="note">{escape(" · ".join(facts))}</p>'
        found = verdict(self.detection) if self.detection is not None else ""
        return found + self.steps_html(reveal, whole) + source

    def export(self, *, reveal: bool = False) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            **deepcopy(self.provenance),
            "text": self.text,
            "detection": None if self.detection is None else self.detection.export(reveal=reveal),
            "steps": self.steps_json(reveal),
        }
