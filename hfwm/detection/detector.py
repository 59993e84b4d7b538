"""The public face of detection."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hfwm.detection.batches import as_columns, texts_of
from hfwm.detection.checker import LOCALIZERS, Checker
from hfwm.detection.documents import Document, encode
from hfwm.detection.inputs import Source, groups, source, with_prompt
from hfwm.detection.reader import Reader, Reading
from hfwm.detection.sentences import SentenceChecker
from hfwm.detection.verdicts import checked_fpr
from hfwm.results.detection import Detection
from hfwm.schemes.base import TokenScheme
from hfwm.schemes.ksemstamp import KSemStamp
from hfwm.schemes.watermark import Watermark, from_json, reveal_as_json
from hfwm.vocabulary import open_tokenizer

TESTS = ("plain", "entropy", "replay")


class Detector:
    """Checks texts for a watermark. One detector can serve many threads.

    Args:
        wm: A watermark, or a list of them. With several, each result is about the best match,
            and its p-value is corrected for the number tried.
        tokenizer: The writer's tokenizer or its name. Without it, the one that the watermark
            file names is used, or else the model's. Token ids need none, nor does `KSemStamp`.
        model: A causal language model with the writer's vocabulary, or its name. Reading the
            text with it finds the mark in far fewer tokens.
        fpr: The false-positive rate at which a text is called watermarked.
        test: "plain", "entropy" or "replay". The default is the strongest one available.
    """

    def __init__(
        self,
        wm: Watermark | Sequence[Watermark],
        tokenizer: Any = None,
        *,
        model: Any = None,
        fpr: float = 1e-3,
        test: str | None = None,
    ) -> None:
        schemes: Any = tuple(wm) if isinstance(wm, list | tuple) else (wm,)
        self.watermarks: tuple[Watermark, ...] = schemes
        if not schemes or not all(isinstance(w, TokenScheme | KSemStamp) for w in schemes):
            raise TypeError(
                "Detector takes a watermark or a list of them. Open files by hfwm.load."
            )
        if test not in (None, *TESTS):
            raise ValueError(f"test must be one of {TESTS}.")
        self.fpr, self._test = checked_fpr(fpr), test
        if all(isinstance(w, KSemStamp) for w in schemes) and (model is not None or test):
            raise ValueError("KSemStamp has one test, which takes no language model. Pass neither.")
        if tokenizer is None and test == "plain" and isinstance(model, str | os.PathLike):
            tokenizer = model  # the model goes unused, but its name still says which tokenizer
        self.tokenizer = None if tokenizer is None else open_tokenizer(tokenizer)
        self._reader: Reader | None = None
        tokenizers = _tokenizers_for(schemes, self.tokenizer)
        if model is not None and test != "plain":
            self._reader = reader = Reader(model, tokenizers[0])
            tokenizers = [own or reader.tokenizer for own in tokenizers]
            for own in filter(None, tokenizers):
                reader.check_vocabulary(own)
        self._checkers = [
            SentenceChecker(scheme, own, self.fpr, index, len(schemes))
            if isinstance(scheme, KSemStamp)
            else Checker(scheme, own, self._reader, test, self.fpr, index, len(schemes))
            for index, (scheme, own) in enumerate(zip(schemes, tokenizers, strict=True))
        ]

    def detect(self, text: Any, *, prompt: Any = None) -> Detection:
        """Check one text, or one row of token ids.

        `prompt` is never scored, even where the text begins with it. A model reads it first,
        which sharpens the test. Give the user's own words, or the exact ids that the writer saw.
        """
        return self._best([with_prompt(source(text), prompt)], Checker.detect)[0]

    def detect_batch(
        self, texts: Any, attention_mask: Any = None, *, prompts: Any = None
    ) -> list[Detection]:
        """Check texts, id lists or a padded tensor. Each gets the result that it gets alone."""
        batches = groups(texts, attention_mask, prompts)
        return [result for group in batches for result in self._best(group, Checker.detect)]

    def __call__(self, batch: Any, column: str = "text") -> dict[str, list[Any]]:
        """For `datasets.Dataset.map(detector, batched=True)`: a batch of rows to new columns."""
        return as_columns(self.detect_batch(texts_of(batch, column)))

    def locate(self, text: Any, method: str = "posterior", *, prompt: Any = None) -> Detection:
        """Find marked passages inside a longer text. The p-value covers the whole search.

        `method` is "posterior" or TextSeal's "cover". `regions` is empty unless the text is
        flagged.
        """
        if method not in LOCALIZERS:
            raise ValueError(f"method must be one of {tuple(LOCALIZERS)}.")
        if any(isinstance(wm, KSemStamp) for wm in self.watermarks):
            raise ValueError("A sentence mark is too faint to search for. Use detect on a passage.")

        def run(checker: Checker, documents: list[Document], reading: Any) -> list[Detection]:
            return [checker.locate(documents[0], reading, method)]

        return self._best([with_prompt(source(text), prompt)], run, offsets=True)[0]

    def _best(
        self,
        sources: list[Source],
        run: Callable[[Checker, list[Document], Reading | None], list[Detection]],
        offsets: bool = False,
    ) -> list[Detection]:
        # Tokenizing and reading cost the most, so watermarks with one tokenizer share them.
        prepared: dict[int, tuple[list[Document], Reading | None]] = {}
        results = []
        for checker in self._checkers:
            if isinstance(checker, SentenceChecker):
                results.append(checker.detect(sources))
                continue
            if id(checker.tokenizer) not in prepared:
                documents = encode(sources, checker.tokenizer, offsets)
                ids, prompts = [d.ids for d in documents], [item.prompt for item in sources]
                reading = self._reader.read(ids, prompts) if self._reader else None
                prepared[id(checker.tokenizer)] = documents, reading
            results.append(run(checker, *prepared[id(checker.tokenizer)]))
        if len(results) == 1:
            return results[0]
        return [
            min(own, key=lambda r: (r.log10_p, -r.z_score)) for own in zip(*results, strict=True)
        ]

    def __repr__(self) -> str:
        return f"Detector({', '.join(map(repr, self.watermarks))}, fpr={self.fpr})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Unlike a pickled watermark, this holds the keys: worker processes need them.
        # Naming each class makes the worker import it, in case it is the user's own.
        files = [(type(wm), reveal_as_json(wm, wm.pin), _unsaved(wm)) for wm in self.watermarks]
        model = self._reader.model if self._reader else None
        return _unpickle, (files, self.tokenizer, model, self.fpr, self._test)


def _unsaved(wm: Watermark) -> dict[str, Any]:
    return {"encoder": wm.encoder or wm.centroids.model} if isinstance(wm, KSemStamp) else {}


def _unpickle(
    files: list[Any], tokenizer: Any, model: Any, fpr: float, test: str | None
) -> Detector:
    watermarks: Any = [replace(from_json(content), **rest) for _, content, rest in files]
    return Detector(watermarks, tokenizer, model=model, fpr=fpr, test=test)


def _tokenizers_for(schemes: Sequence[Watermark], given: Any) -> list[Any]:
    """The given tokenizer for every watermark, or else the one that each was saved with."""
    pins = {wm.pin for wm in schemes if wm.pin and wm.pin.name and given is None}
    named = {pin.name: pin.open() for pin in pins}
    tokenizers = [named.get(wm.pin.name, given) if wm.pin else given for wm in schemes]
    for wm, tokenizer in zip(schemes, tokenizers, strict=True):
        if wm.pin and tokenizer is not None:
            wm.pin.check(tokenizer)
    return tokenizers
