"""The page's one way to a verdict."""

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Protocol, cast

import numpy as np

from hfwm.arrays import Bools, Floats, Ids
from hfwm.detection.detector import Detector
from hfwm.loading import Model, Tokenizer
from hfwm.results.detection import Detection
from hfwm.schemes.watermark import Watermark
from hfwm.semantic.centroids import Centroids
from hfwm.semantic.encoder import Encoder

MOST_RESULTS, MOST_SENTENCES = 16, 4096


class ClusterScheme(Protocol):
    """What the page uses of a scheme whose mechanism is "clusters". `KSemStamp` explains each."""

    centroids: Centroids
    valid: Bools

    def clusters(self, sentences: list[str]) -> tuple[Ids, Floats]: ...


class Checker:
    """Checks texts for one watermark, and keeps its latest results for the next redraw.

    Attributes:
        searches: Whether it looks for marked passages, where it else scores the text as a whole.
    """

    def __init__(self, wm: Watermark, model: Model, tokenizer: Tokenizer, prompt: str) -> None:
        if wm.mechanism == "clusters":
            encoder = CachingEncoder(cast(ClusterScheme, wm).centroids.open_encoder())
            wm = replace(wm, encoder=encoder)  # type: ignore[call-arg]
        self.watermark, self.searches = wm, wm.unit == "token"
        self._model, self._tokenizer, self._prompt = model, tokenizer, prompt
        self._detector = Detector(wm, tokenizer)
        self._cached = lru_cache(MOST_RESULTS)(self._check)

    def check(self, text: str, *, with_reader: bool = False) -> Detection:
        """The verdict on a text. The reader is the generating model, and it is given the prompt."""
        return self._cached(text, with_reader and self.watermark.unit == "token")

    def _check(self, text: str, with_reader: bool) -> Detection:
        detector = self._reading_detector if with_reader else self._detector
        prompt = self._prompt if with_reader else None
        if self.searches:
            return detector.locate(text, prompt=prompt)
        return detector.detect(text, prompt=prompt)

    @cached_property
    def _reading_detector(self) -> Detector:
        return Detector(self.watermark, self._tokenizer, model=self._model)


class CachingEncoder:
    """An edit changes one sentence, so the others need not be encoded again."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._known: dict[str, Floats] = {}

    def encode(self, sentences: list[str], **settings: object) -> Floats:
        """Encode the sentences that are new, and look the others up."""
        if len(self._known) > MOST_SENTENCES:
            self._known.clear()
        if new := [sentence for sentence in sentences if sentence not in self._known]:
            vectors = self._encoder.encode(new, **settings)  # type: ignore[arg-type]
            self._known.update(zip(new, vectors, strict=True))
        return np.array([self._known[sentence] for sentence in sentences])
