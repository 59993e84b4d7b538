"""From any test's figures to a `Detection`. The rule for the verdict is here alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from hfwm.errors import require
from hfwm.results.detection import Detection, Region, Unit
from hfwm.schemes.watermark import Watermark
from hfwm.vocabulary import fingerprint


def checked_fpr(fpr: float) -> float:
    require(0 < fpr < 1, "fpr must be between 0 and 1.")
    return float(fpr)


def provenance(
    scheme: Watermark,
    n_tried: int,
    versions: dict[str, Any],
    tokenizer: Any = None,
    reader: str | None = None,
) -> dict[str, Any]:
    return scheme.provenance | {
        "watermarks_tried": n_tried,
        "tokenizer": tokenizer and tokenizer.name_or_path,
        "tokenizer_fingerprint": tokenizer and fingerprint(tokenizer),
        "reader": reader,
        "versions": versions,
    }


@dataclass(frozen=True)
class Verdicts:
    """Holds what all the results of one test of one watermark share."""

    test: str
    fpr: float
    watermark_index: int
    caveat: str | None
    provenance: dict[str, Any]
    unit: Literal["token", "sentence"] = "token"

    def give(
        self,
        p_value: float,
        log10_p: float,
        score: float,
        z_score: float,
        n_scored: int,
        *,
        could_tell: bool,
        sha256: str,
        explain: Callable[[], list[Unit]] | None = None,
        text: str | Callable[[], list[str]] = "",
        regions: tuple[Region, ...] = (),
        localizer: str | None = None,
    ) -> Detection:
        """`could_tell` says whether enough was scored for a high p-value to mean something."""
        unflagged: Any = "not_detected" if could_tell else "inconclusive"
        return Detection(
            verdict="watermarked" if p_value <= self.fpr else unflagged,
            p_value=p_value,
            log10_p=log10_p,
            score=score,
            z_score=z_score,
            n_scored=n_scored,
            test=self.test,
            fpr=self.fpr,
            regions=regions,
            localizer=localizer,
            watermark_index=self.watermark_index,
            caveat=self.caveat,
            text_sha256=sha256,
            provenance=self.provenance,
            unit=self.unit,
            _explain=explain,
            _text=text,
        )
