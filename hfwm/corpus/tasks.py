"""What is done to each row: checking it for watermarks, or answering it with marked text.

A task holds only settings, so it is cheap to send to a worker, which loads the models once.
torch is imported only then, which keeps it out of `--help` and off a Dask scheduler.
"""

from __future__ import annotations

import threading
import uuid
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import TYPE_CHECKING, ClassVar, Literal, cast

import numpy as np
from jinja2 import TemplateError

from hfwm.corpus.formats import WORDING, Record
from hfwm.corpus.rows import Content, Row, is_blank
from hfwm.version import __version__

if TYPE_CHECKING:
    from hfwm.detection.detector import Detector
    from hfwm.results.detection import Detection
    from hfwm.schemes.watermark import Watermark

ANSWERED = "answered"  # The outcome of a row that has no verdict and no error.
# A Dask worker has several threads, and loading a model or seeding torch concerns them all.
_LOCK = threading.RLock()


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """The settings of a run, and the work that it does on a batch of rows.

    Attributes:
        watermark_files: The text of each watermark file, key included.
        runs_a_model: Whether a neural network is run. One is slow, and cannot be forked.
        has_second_pass: Whether each result brings its row's wording along, for `second_pass`.
        run_id: Tells runs apart on a worker, since a name may lead to another model next time.
        columns: The fields of a result that get a column in a table, with their Arrow types.
        row_errors: The exceptions that one row can cause. Any other stops the run.
    """

    watermark_files: tuple[str, ...] = field(repr=False)
    runs_a_model: bool = True
    has_second_pass: bool = False
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    columns: ClassVar[Mapping[str, str]]
    row_errors: ClassVar[tuple[type[Exception], ...]] = (ValueError,)

    @abstractmethod
    def load(self) -> object:
        """Load the models, or return those that this process has loaded already."""

    @abstractmethod
    def is_batch_full(self, n_rows: int, n_characters: int) -> bool:
        """Whether this much makes a batch."""

    @abstractmethod
    def process(self, rows: list[Row]) -> list[Record]:
        """Return the result of each row, or raise if any of them fails."""

    def warm_up(self) -> None:
        """Load all that `process` will use, and raise if a setting would fail on every row."""
        self.load()

    def failure(self, row: Row, error: Exception) -> Record:
        """Return the result of a row that raised."""
        return {"error": str(error) or type(error).__name__}

    def results(self, rows: list[Row]) -> list[Record]:
        """Return the result of each row. A batch that fails is halved, to find the bad rows."""
        self.load()
        try:
            return self.process(rows)
        except self.row_errors as error:
            if len(rows) == 1:
                self.warm_up()  # A bad setting must stop the run, and not be blamed on each row.
                return [self.failure(rows[0], error)]
        half = len(rows) // 2
        return self.results(rows[:half]) + self.results(rows[half:])

    def settings(self) -> list[object]:
        """List all that the results depend on. The list is as secret as the key."""
        return [__version__, *(getattr(self, f.name) for f in fields(self) if f.name != "run_id")]


@dataclass(frozen=True, kw_only=True)
class DetectTask(Task):
    """Checks each row for the watermarks. Other attributes are as for `Detector`.

    Attributes:
        watermark_names: What to call each watermark in a result.
        locate_method: If given, marked passages are searched for by this method.
        prompt: What every text answers, if that is known.
        boilerplate: Texts whose wording is not scored.
    """

    watermark_names: tuple[str, ...]
    tokenizer: str | None
    model: str | None
    test: str | None
    fpr: float
    locate_method: Literal["posterior", "cover"] | None
    prompt: str | None = None
    boilerplate: tuple[str, ...] = field(default=(), repr=False)

    columns: ClassVar[Mapping[str, str]] = {
        "verdict": "string",
        "is_watermarked": "bool",
        **dict.fromkeys(["p_value", "log10_p", "score", "z_score"], "double"),
        **dict.fromkeys(["n_scored", "payload"], "int64"),
        "fpr": "double",
        **dict.fromkeys(["unit", "test", "regions", "caveat", "text_sha256"], "string"),
        **dict.fromkeys(["watermark", "scheme", "key_fingerprint", "details"], "string"),
        **dict.fromkeys(["doubt", "explanation", "matches"], "string"),
    }

    def load(self) -> Detector:
        """Return the detector."""
        with _LOCK:
            return _load_detector(self)

    def is_batch_full(self, n_rows: int, n_characters: int) -> bool:
        """Keep a model's batches small, or they would hold up progress and checkpoints."""
        return n_characters + 200 * n_rows >= (20_000 if self.runs_a_model else 250_000)

    def process(self, rows: list[Row]) -> list[Record]:
        """Check the rows' texts."""
        from hfwm.detection.boilerplate import Boilerplate
        from hfwm.detection.inputs import Input
        from hfwm.detection.scorers import Group

        inputs = [Input(str(row.texts[0]), None, self.prompt, row.origin) for row in rows]
        shared = Boilerplate(np.frombuffer(b"".join(row.shared for row in rows), np.int64))
        detector, group = self.load(), Group(inputs, self.locate_method, boilerplate=shared)
        records = list(map(self.record, detector.check(group)))
        if self.has_second_pass:
            for record, wording in zip(records, detector.wording(group), strict=True):
                record[WORDING] = wording
        return records

    def record(self, detection: Detection) -> Record:
        """Turn one text's detection into its result."""
        record: Record = {"watermark": self.watermark_names[detection.watermark_index]}
        record |= detection.to_dict()
        for match in cast(list[Record], record["matches"]):
            match["watermark"] = self.watermark_names[cast(int, match["watermark_index"])]
        return record

    def warm_up(self) -> None:
        """Check one harmless text, which also loads the compiled loops."""
        self.process([Row("", texts=["Enough words here for some of them to be scored."])])


@dataclass(frozen=True, kw_only=True)
class GenerateTask(Task):
    """Answers each row's prompt with marked text.

    Attributes:
        model: The generating model's name or folder.
        sampling: Keyword arguments for `generate`, as pairs.
        payload: The number for the mark to carry.
        best_of: How many answers to sample, of which the `reward` model chooses one.
        seed: With one, a batch's answers depend only on its prompts and where it begins, so a
            resumed run repeats them.
    """

    model: str
    sampling: tuple[tuple[str, float], ...]
    max_new_tokens: int
    payload: int | None
    best_of: int
    reward: str | None
    seed: int | None
    batch_size: int

    columns: ClassVar[Mapping[str, str]] = {"prompt": "string", "text": "string"}
    # A chat template may raise any of these for messages that it does not expect.
    row_errors = (TemplateError, TypeError, ValueError)

    def load(self) -> Callable[[list[Content]], list[str]]:
        """Return the function from prompts to marked answers."""
        with _LOCK:
            return _load_generator(self)

    def is_batch_full(self, n_rows: int, n_characters: int) -> bool:
        """Count rows alone."""
        return n_rows >= self.batch_size

    def process(self, rows: list[Row]) -> list[Record]:
        """Answer the rows' prompts in one call of `generate`."""
        prompts = [row.texts[0] for row in rows]
        texts = self.answer(prompts, ascii((rows[0].file, rows[0].number)))
        return [{"prompt": p, "text": text} for p, text in zip(prompts, texts, strict=True)]

    def answer(self, prompts: list[Content], place: str = "") -> list[str]:
        """Sample an answer to each prompt. Under one seed, each `place` samples differently."""
        import torch

        if any(map(is_blank, prompts)):
            raise ValueError("The prompt is empty.")
        with _LOCK:
            generate = self.load()
            seed = torch.seed() if self.seed is None else self.seed + zlib.crc32(place.encode())
            torch.manual_seed(seed % 2**64)
            return generate(prompts)

    def failure(self, row: Row, error: Exception) -> Record:
        """Keep the prompt beside the error."""
        return {"prompt": row.texts[0], "text": None, **super().failure(row, error)}


def _load_watermarks(task: Task) -> list[Watermark]:
    from hfwm.schemes.files import loads

    return [loads(text) for text in task.watermark_files]


@lru_cache(maxsize=1)
def _load_detector(task: DetectTask) -> Detector:
    from hfwm.detection.detector import Detector

    watermarks = _load_watermarks(task)
    return Detector(
        watermarks,
        task.tokenizer,
        model=task.model,
        fpr=task.fpr,
        test=task.test,
        boilerplate=task.boilerplate,
    )


@lru_cache(maxsize=1)
def _load_generator(task: GenerateTask) -> Callable[[list[Content]], list[str]]:
    from hfwm.loading import open_model, open_tokenizer
    from hfwm.schemes.token_scheme import TokenScheme
    from hfwm.strategies.answers import answers
    from hfwm.strategies.best_of_n import BestOfN
    from hfwm.strategies.rewards import DEFAULT_REWARD

    [wm], tokenizer = _load_watermarks(task), open_tokenizer(task.model)
    wm.prepare(tokenizer)
    if isinstance(wm, TokenScheme):
        wm = wm if task.payload is None else wm.with_payload(task.payload)
        wm = wm.marking_rule(tokenizer)
    elif task.payload is not None:
        raise ValueError(f"{wm.title} marks sentences, and carries no payload.")
    settings: dict[str, object] = dict(task.sampling)
    if task.best_of > 1:
        reward = task.reward or DEFAULT_REWARD
        settings["custom_generate"] = BestOfN(tokenizer, reward=reward, n=task.best_of)
    model = open_model(task.model)
    return lambda prompts: answers(
        model, tokenizer, prompts, wm, max_new_tokens=task.max_new_tokens, **settings
    )
