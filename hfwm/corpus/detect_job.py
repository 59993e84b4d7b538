"""Checks each row for the watermarks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from hfwm.corpus.formats import Record
from hfwm.corpus.job import Job
from hfwm.corpus.rows import Row
from hfwm.results.detection import Detection


@dataclass(frozen=True, kw_only=True)
class Detect(Job):
    names: tuple[str, ...]
    tokenizer: str | None
    model: str | None
    test: str | None
    fpr: float
    localizer: str | None

    columns: ClassVar[Mapping[str, str]] = {
        "verdict": "string",
        "is_watermarked": "bool",
        **dict.fromkeys(["p_value", "log10_p", "score", "z_score"], "double"),
        "n_scored": "int64",
        "fpr": "double",
        **dict.fromkeys(["unit", "test", "regions", "caveat", "text_sha256"], "string"),
        **dict.fromkeys(["watermark", "scheme", "key_fingerprint", "details"], "string"),
    }

    def open(self) -> Any:
        from hfwm.detection.detector import Detector

        marks = self.watermarks()
        return Detector(marks, self.tokenizer, model=self.model, fpr=self.fpr, test=self.test)

    def is_full(self, rows: int, characters: int) -> bool:
        # A model is so much slower that large batches would hold up progress and checkpoints.
        return characters + 200 * rows >= (20_000 if self.runs_a_model else 250_000)

    def records(self, rows: list[Row]) -> list[Record]:
        detector, texts = self.opened(), [row.texts[0] for row in rows]
        if self.localizer:
            results = [detector.locate(text, self.localizer) for text in texts]
        else:
            results = detector.detect_batch(texts)
        return list(map(self.record, rows, results))

    def record(self, row: Row, result: Detection) -> Record:
        return {"watermark": self.names[result.watermark_index], **result.to_dict()}
