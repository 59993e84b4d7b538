"""`hfwm.Detector`, the public face of detection."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from hfwm.arrays import Ids
from hfwm.detection.boilerplate import Boilerplate, run_hashes
from hfwm.detection.inputs import Mask, TextOrIds, Texts, checked_input, file_input, input_groups
from hfwm.detection.localization import METHODS, Method
from hfwm.detection.reader import Reader
from hfwm.detection.scorers import (
    TESTS,
    TESTS_WITH_READER,
    Group,
    SentenceScorer,
    TokenScorer,
)
from hfwm.detection.verdicts import Setup, best_detection, checked_fpr
from hfwm.errors import require
from hfwm.limits import MAX_FILE_BYTES
from hfwm.loading import ModelLike, Tokenizer, TokenizerLike, open_tokenizer
from hfwm.results.detection import Detection
from hfwm.schemes.files import loads
from hfwm.schemes.sentence_scheme import SentenceScheme
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.schemes.watermark import Watermark
from hfwm.secrecy import PathLike, read_file, spell_keys

# Without `score`, since many datasets have a column of that name, which `map` would replace.
DATASET_COLUMNS = ("verdict", "is_watermarked", "p_value", "log10_p", "z_score", "n_scored")
TOO_FAINT = "A sentence mark is too faint to search for. Use detect on a passage."
INDISTINGUISHABLE = (
    "Two of this detector's watermarks have the same PRF values, so their marks can't be told "
    "apart, and a result may name either. Give each a key of its own."
)


class Detector:
    """Checks texts for a watermark, and gives each a p-value. One detector can serve many threads.

    Unlike a pickled watermark, a pickled detector holds the key, since worker processes need it.

    Args:
        wm: A watermark, or a list of them. With several, each result is about the best match and
            lists all, and its p-value is multiplied by the number tried.
        tokenizer: The generating model's tokenizer, or its name. By default, the one that the
            watermark file names, or else `model`'s. Token ids and sentence watermarks need none.
        model: A reader: a causal language model with the same vocabulary, or its name. It tells
            where the generating model had a choice, which finds the mark in far fewer tokens.
        fpr: The false-positive rate that you accept. A text is flagged if p is at most this.
        test: By default, the strongest that the scheme and the other arguments allow. "plain" is
            the scheme's published test, and "fitted" weighs each token by its spelling and its
            repeats. With a reader, "entropy" weighs it by how unsure the reader was, and "replay"
            also by the rivals that it beat.
        boilerplate: Texts that are known to be unmarked, such as form letters or a signature. Any
            run of eight tokens that a text shares with one of them is not scored.

    Raises:
        TypeError: If `wm` is not a watermark.
        ValueError: If the tokenizer or the reader has another vocabulary than the watermark's, if
            `fpr` is not between 0 and 1, or if the test is not one that can be run.

    Example:
        >>> wm = hfwm.TextSeal(hfwm.new_key())
        >>> with wm.apply(pipe):
        ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
        >>> result = hfwm.Detector(wm, tokenizer).detect(reply["generated_text"])
        >>> result.verdict, result.p_value < 0.001
        ('watermarked', True)
    """

    def __init__(
        self,
        wm: Watermark | Sequence[Watermark],
        tokenizer: TokenizerLike | None = None,
        *,
        model: ModelLike | None = None,
        fpr: float = 1e-3,
        test: str | None = None,
        boilerplate: Iterable[TextOrIds] = (),
    ) -> None:
        self.watermarks = checked_watermarks(wm, "Detector")
        self.fpr, self._test = checked_fpr(fpr), test
        require(test in (None, *TESTS), f"test must be one of {TESTS}.")
        require(
            any(w.unit == "token" for w in self.watermarks) or (model is None and test is None),
            f"{self.watermarks[0].title} has one test and takes no language model. Pass neither.",
        )

        reads = model is not None and test in (None, *TESTS_WITH_READER)
        if tokenizer is None and not reads and isinstance(model, str | os.PathLike):
            tokenizer = model  # the model goes unused, but its name still says which tokenizer
        self.tokenizer = None if tokenizer is None else open_tokenizer(tokenizer)
        tokenizers = _tokenizers_for(self.watermarks, self.tokenizer)
        self._reader = Reader(model, tokenizers[0]) if reads else None
        if self._reader:
            tokenizers = [given or self._reader.tokenizer for given in tokenizers]
            for given in filter(None, tokenizers):
                self._reader.check_vocabulary(given)

        self._scorers = list(map(self._scorer, self.watermarks, tokenizers))
        self._setups = [self._setup(index) for index in range(len(self.watermarks))]
        if any(INDISTINGUISHABLE in (setup.caveat or "") for setup in self._setups):
            warnings.warn(INDISTINGUISHABLE, stacklevel=2)
        self._boilerplate = self._boilerplate_of(boilerplate)

    def detect(
        self, text: TextOrIds, *, prompt: TextOrIds | None = None, search: bool = False
    ) -> Detection:
        """Check one text as a whole. If other text surrounds the answer, use `locate`.

        Args:
            text: A string, or one row of token ids.
            prompt: What the text answers, as the user's own words or as the exact ids that the
                model saw. It is never scored, even where the text begins with it. A reader reads it
                first, which sharpens the test.
            search: Look for passages too, as `locate` does, under each watermark that allows it.

        Returns:
            The verdict and the p-value.

        Raises:
            ValueError: If the text is past the size limit, or there is no tokenizer for it.
            TypeError: If it is neither a string nor one row of ids.

        Example:
            >>> detector = hfwm.Detector(hfwm.TextSeal(hfwm.new_key()), tokenizer)
            >>> detector.detect("Too short to tell.").verdict
            'inconclusive'
        """
        return self.check(Group([checked_input(text, prompt)], "posterior" if search else None))[0]

    def detect_batch(
        self,
        texts: Texts,
        attention_mask: Mask | None = None,
        *,
        prompts: str | Sequence[TextOrIds] | None = None,
        search: bool = False,
    ) -> list[Detection]:
        """Check many texts, much faster than one by one. Each gets the result that it gets alone.

        Args:
            texts: Strings, lists of ids, a padded tensor of ids, or a tokenizer's output.
            attention_mask: For a padded tensor, which positions are not padding.
            prompts: One prompt for all texts, or one for each. See `detect`.
            search: As for `detect`.

        Returns:
            A result for each text, in order.

        Raises:
            ValueError: If the mask or the prompts do not match the texts, and as `detect` does.

        Example:
            >>> detector = hfwm.Detector(hfwm.TextSeal(hfwm.new_key()), tokenizer)
            >>> [result.is_watermarked for result in detector.detect_batch(["One.", "Two."])]
            [False, False]
        """
        results = []
        for inputs in input_groups(texts, attention_mask, prompts):
            results += self.check(Group(inputs, "posterior" if search else None))
        return results

    def detect_file(self, path: PathLike, *, prompt: TextOrIds | None = None) -> Detection:
        """Check a document, as a whole and for marked passages.

        It may be text in any usual encoding, Markdown, HTML, Word, PDF, an email with attachments,
        JSON, CSV or Excel. Nothing that it links to is opened. docs/documents.md has the limits.

        Args:
            path: The file.
            prompt: As for `detect`.

        Returns:
            One result for the whole file. Its `regions` point into its `text`, which is the text
            that was read from the file.

        Raises:
            ValueError: For another format, or a file that is scanned, locked, damaged or too large.
            OSError: If the file cannot be opened.

        Example:
            >>> from pathlib import Path
            >>> _ = Path("reply.html").write_text("<p>Too <b>short</b> to tell.</p>")
            >>> detector = hfwm.Detector(hfwm.TextSeal(hfwm.new_key()), tokenizer)
            >>> result = detector.detect_file("reply.html")
            >>> result.text, result.verdict
            ('Too **short** to tell.', 'inconclusive')
        """
        if not isinstance(path, str | os.PathLike):
            raise TypeError("detect_file takes a path. For a file's content, use detect_bytes.")
        data = read_file(path, "a document", MAX_FILE_BYTES + 1)
        return self.detect_bytes(data, os.fspath(path), prompt=prompt)

    def detect_bytes(
        self, data: bytes, name: str = "", *, prompt: TextOrIds | None = None
    ) -> Detection:
        """Check a document that is in memory, such as an upload, as `detect_file` would.

        Args:
            data: The file's content.
            name: Its name, whose suffix helps to tell its format. It is never opened or quoted.
            prompt: As for `detect`.

        Returns:
            One result for the whole file.

        Raises:
            ValueError: As `detect_file` does.

        Example:
            >>> detector = hfwm.Detector(hfwm.TextSeal(hfwm.new_key()), tokenizer)
            >>> detector.detect_bytes("Too short to tell.".encode("utf-16"), "a.txt").explanation
            'This text is too short to tell whether it carries the watermark. A few more \
paragraphs from the same source could settle it.'
        """
        keys = spell_keys(wm.file_text() for wm in self.watermarks)
        return self.check(Group([file_input(data, name, prompt, keys)], "posterior"))[0]

    def locate(
        self,
        text: TextOrIds,
        method: Method = "posterior",
        *,
        prompt: TextOrIds | None = None,
    ) -> Detection:
        """Check a text as a whole and for marked passages, so that other text hides nothing.

        Args:
            text: A string, or one row of token ids.
            method: "posterior" finds more and fits it better. "cover" is TextSeal's.
            prompt: As for `detect`.

        Returns:
            A result whose p-value covers the whole search. Its `regions` are the passages, and are
            empty unless the text is flagged.

        Raises:
            ValueError: For a sentence watermark or another method, and as `detect` does.

        Example:
            >>> wm = hfwm.TextSeal(hfwm.new_key())
            >>> with wm.apply(pipe):
            ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
            >>> text = "Dear all, here is the story that I promised. " + reply["generated_text"]
            >>> [region] = hfwm.Detector(wm, tokenizer).locate(text).regions
            >>> passage = text[region.start : region.end]
        """
        require(method in METHODS, f"method must be one of {METHODS}.")
        require(any(wm.unit == "token" for wm in self.watermarks), TOO_FAINT)
        return self.check(Group([checked_input(text, prompt)], method))[0]

    def __call__(
        self, batch: Mapping[str, Iterable[TextOrIds]] | Iterable[TextOrIds], column: str = "text"
    ) -> dict[str, list[str | float]]:
        """Check a batch of a dataset's rows, as in `dataset.map(detector, batched=True)`.

        Args:
            batch: The rows, or one column of them. A missing text is inconclusive.
            column: Which column holds the texts.

        Returns:
            The new columns: the verdict, the p-value and a few more fields of the results.

        Raises:
            ValueError: If there is no such column.
            TypeError: If it is given one row, and not a batch.

        Example:
            >>> hfwm.Detector(hfwm.TextSeal(hfwm.new_key()), tokenizer)({"text": ["Hi"]})["verdict"]
            ['inconclusive']
        """
        if isinstance(batch, Mapping):
            require(
                column in batch,
                f"No column {column!r} among {list(batch)}. Name yours: map(..., input_columns=).",
            )
            batch = batch[column]
        if isinstance(batch, str | None):
            raise TypeError("A Detector maps over batches: pass batched=True. For one, use detect.")
        results = self.detect_batch(["" if _is_missing(text) else text for text in batch])
        return {name: [getattr(result, name) for result in results] for name in DATASET_COLUMNS}

    # What the rest of hfwm calls.

    def check(self, group: Group) -> list[Detection]:
        """Give each input of a group its result."""
        group.log_fpr = math.log(self.fpr / len(self._setups))
        group.boilerplate = self._boilerplate.joined(group.boilerplate)
        by_watermark = [scorer.score(group) for scorer in self._scorers]
        return [
            best_detection(
                self._setups, findings, group.method, bool(item.origin and item.origin.n_unread)
            )
            for item, *findings in zip(group.inputs, *by_watermark, strict=True)
        ]

    def wording(self, group: Group) -> list[list[Ids]]:
        """Each input of a group as every watermark has it, for telling boilerplate."""
        distinct = {(scorer.scheme.unit, id(scorer.tokenizer)): scorer for scorer in self._scorers}
        by_scorer = [scorer.wording(group) for scorer in distinct.values()]
        return [[*chain(*rows)] for rows in zip(*by_scorer, strict=True)]

    def __repr__(self) -> str:
        return f"Detector({', '.join(map(repr, self.watermarks))}, fpr={self.fpr})"

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        # Unlike a pickled watermark, this holds the keys: worker processes need them.
        # Naming each class makes the worker import it, in case it is the user's own.
        files = [(type(wm), wm.file_text(), wm.unsaved_arguments()) for wm in self.watermarks]
        model = self._reader.model if self._reader else None
        settings = self.fpr, self._test, self._boilerplate
        return _unpickle, (files, self.tokenizer, model, *settings)

    def _scorer(self, wm: Watermark, tokenizer: Tokenizer | None) -> TokenScorer | SentenceScorer:
        if isinstance(wm, TokenScheme):
            return TokenScorer(wm, tokenizer, self._reader, self._test)
        if isinstance(wm, SentenceScheme):
            return SentenceScorer(wm, tokenizer)
        raise TypeError("A scheme must subclass TokenScheme or SentenceScheme.")

    def _setup(self, index: int) -> Setup:
        wm, scorer = self.watermarks[index], self._scorers[index]
        has_twin = any(other != wm and wm.shares_prf_values(other) for other in self.watermarks)
        by_token = wm.unit == "token"
        return Setup.of(
            wm,
            scorer.test,
            self.fpr,
            scorer.versions,
            scorer.tokenizer if by_token else None,
            self._reader.name if self._reader and by_token else None,
            index=index,
            n_watermarks=len(self.watermarks),
            caveat=INDISTINGUISHABLE * has_twin,
        )

    def _boilerplate_of(self, texts: Iterable[TextOrIds]) -> Boilerplate:
        if isinstance(texts, str | os.PathLike):
            raise TypeError("boilerplate must be a list of texts.")
        groups = map(Group, input_groups(texts, None, None))
        rows = (ids for group in groups for forms in self.wording(group) for ids in forms)
        return Boilerplate(run_hashes([*rows]))


def checked_watermarks(given: Watermark | Sequence[Watermark], taker: str) -> tuple[Watermark, ...]:
    """One watermark or a list of them, as a tuple. The error names the function that takes them."""
    watermarks = tuple(given) if isinstance(given, Sequence) else (given,)
    if not watermarks or not all(isinstance(wm, Watermark) for wm in watermarks):
        raise TypeError(f"{taker} takes a watermark or a list of them. Open files by hfwm.load.")
    return watermarks


def _is_missing(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))  # NaN, from pandas


def _tokenizers_for(
    watermarks: Sequence[Watermark], given: Tokenizer | None
) -> list[Tokenizer | None]:
    """The given tokenizer for every watermark, or else the one that each was saved with."""
    pins = {wm.pin for wm in watermarks if wm.pin and wm.pin.name and given is None}
    named = {pin.name: pin.open() for pin in pins}
    tokenizers = [named.get(wm.pin.name, given) if wm.pin else given for wm in watermarks]
    for wm, tokenizer in zip(watermarks, tokenizers, strict=True):
        if wm.pin and tokenizer is not None:
            wm.pin.check(tokenizer)
    return tokenizers


def _unpickle(
    files: list[tuple[type, str, dict[str, object]]],
    tokenizer: Tokenizer | None,
    model: ModelLike | None,
    fpr: float,
    test: str | None,
    boilerplate: Boilerplate | None = None,
) -> Detector:
    watermarks = [replace(loads(text), **unsaved) for _, text, unsaved in files]  # type: ignore[arg-type]
    detector = Detector(watermarks, tokenizer, model=model, fpr=fpr, test=test)
    detector._boilerplate = detector._boilerplate.joined(boilerplate)
    return detector
