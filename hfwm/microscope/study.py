"""One visitor's prompt, key and answers."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hfwm.detection.detector import Detector
from hfwm.keys import Key
from hfwm.results.detection import Detection
from hfwm.schemes.kirchenbauer import GreenListScheme
from hfwm.schemes.ksemstamp import KSemStamp
from hfwm.schemes.registry import marking_schemes
from hfwm.tracing.tracer import StepInputs

BASELINE, SENTENCES = "Baseline", "k-SemStamp"
MAIN_METHODS = ("Kirchenbauer", SENTENCES, "TextSeal")
METHODS: dict[str, Any] = dict.fromkeys(MAIN_METHODS, KSemStamp) | {
    s.title: s for s in marking_schemes()
}


@dataclass(frozen=True)
class Setup:
    """All that the baseline depends on."""

    model: str
    prompt: str
    seed: int
    max_new_tokens: int
    temperature: float
    top_k: int
    top_p: float


@dataclass
class Run:
    """`feed` fills with steps or candidates while it is written, and `trace` is set at the end."""

    feed: list[Any] = field(default_factory=list)
    moments: list[StepInputs] = field(default_factory=list)
    trace: Any = None


@dataclass(repr=False)
class Study:
    setup: Setup
    key: Key
    delta: float
    centroids: Any
    runs: dict[str, Run]
    model: Any = None
    tokenizer: Any = None
    # The plain detectors that are ready, and each answer as the visitor has edited it.
    detectors: dict[str, Detector] = field(default_factory=dict)
    drafts: dict[str, str] = field(default_factory=dict)
    _checked: dict[tuple[str, str, bool], Detection] = field(default_factory=dict)

    def watermark(self, method: str) -> Any:
        scheme = METHODS[method]
        if scheme is KSemStamp:
            return scheme(self.key, centroids=self.centroids)
        return scheme(self.key, **{"delta": self.delta} if is_listed(method) else {})

    def prepare_detector(self, method: str) -> None:
        if method not in self.detectors:
            wm = self.watermark(method)
            if isinstance(wm, KSemStamp):
                wm = replace(wm, encoder=RememberingEncoder(wm.centroids.open_encoder()))
            detector = Detector(wm, self.tokenizer)
            detector.detect(self.runs[BASELINE].trace.text)  # so that the first edit is quick too
            self.detectors[method] = detector

    def check(self, method: str, name: str, reader: bool = False) -> Detection:
        """What one method's detector says of the answer of this name."""
        if (method, name, reader) not in self._checked:
            detector, text = self.detectors[method], self.runs[name].trace.text
            if reader:
                detector = Detector(self.watermark(method), self.tokenizer, model=self.model)
            self._checked[method, name, reader] = examine(
                detector, text, self.setup.prompt * reader
            )
        return self._checked[method, name, reader]


def is_listed(method: str) -> bool:
    return issubclass(METHODS[method], GreenListScheme)


def examine(detector: Detector, text: str, prompt: str = "") -> Detection:
    """The whole text's verdict, with the passages that a search finds."""
    result = detector.detect(text, prompt=prompt or None)
    if result.unit == "sentence":
        return result
    return replace(result, regions=detector.locate(text, prompt=prompt or None).regions)


class RememberingEncoder:
    """An edit changes one sentence, so the others need not be encoded again."""

    MOST_KEPT = 4096

    def __init__(self, encoder: Any) -> None:
        self.encoder = encoder
        self.known: dict[str, Any] = {}

    def encode(self, sentences: list[str], **settings: Any) -> Any:
        if len(self.known) > self.MOST_KEPT:
            self.known.clear()
        if new := [sentence for sentence in sentences if sentence not in self.known]:
            self.known.update(zip(new, self.encoder.encode(new, **settings), strict=True))
        return np.array([self.known[sentence] for sentence in sentences])


@dataclass(frozen=True, repr=False)
class Side:
    """Half of the screen: the answer of this name, seen through one method."""

    study: Study
    method: str
    name: str

    @property
    def wm(self) -> Any:
        return self.study.detectors[self.method].watermarks[0]

    @property
    def is_baseline(self) -> bool:
        return self.name == BASELINE

    @property
    def run(self) -> Run:
        return self.study.runs[self.name]

    @property
    def trace(self) -> Any:
        return self.run.trace

    @property
    def tokenizer(self) -> Any:
        return self.study.tokenizer

    def result(self, reader: bool = False) -> Detection:
        return self.study.check(self.method, self.name, reader)
