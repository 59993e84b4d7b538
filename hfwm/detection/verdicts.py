"""From any test's `Score` to a `Detection`. The rule for the verdict is here alone."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from hfwm.detection.documents import Document
from hfwm.errors import require
from hfwm.loading import Tokenizer
from hfwm.results.detection import CheckedText, Detection, Match, Region, Verdict
from hfwm.results.score import Doubt, Score
from hfwm.schemes.watermark import Watermark
from hfwm.version import __version__
from hfwm.vocabulary import vocabulary_fingerprint

FPR_VARIES = (
    "This scheme has so few PRF values that one key's false-positive rate can be far from fpr, "
    "which is the average over keys. Measure it for your key on text of your own."
)


@dataclass(frozen=True)
class Setup:
    """What all the results of one watermark in one detector share."""

    watermark: Watermark
    index: int
    n_watermarks: int
    test: str
    fpr: float
    caveat: str | None
    provenance_json: str

    @classmethod
    def of(
        cls,
        watermark: Watermark,
        test: str,
        fpr: float,
        versions: Mapping[str, str | int],
        tokenizer: Tokenizer | None = None,
        reader: str | None = None,
        *,
        index: int = 0,
        n_watermarks: int = 1,
        caveat: str = "",
    ) -> Self:
        """Describe a test. `index` is the watermark's place among the detector's."""
        provenance = watermark.provenance | {
            "watermarks_tried": n_watermarks,
            "tokenizer": tokenizer and tokenizer.name_or_path,
            "tokenizer_fingerprint": tokenizer and vocabulary_fingerprint(tokenizer),
            "reader": reader,
            "versions": {"hfwm": __version__, **versions},
        }
        caveats = f"{caveat} {FPR_VARIES * watermark.fpr_varies_by_key}".strip() or None
        return cls(watermark, index, n_watermarks, test, fpr, caveats, json.dumps(provenance))


def checked_fpr(fpr: float) -> float:
    """The false-positive rate that a user chose, or an error."""
    require(0 < fpr < 1, "fpr must be between 0 and 1.")
    return float(fpr)


def best_detection(
    setups: Sequence[Setup],
    findings: Sequence[tuple[Document, Score]],
    localizer: str | None,
    is_partly_unread: bool = False,
) -> Detection:
    """The result of the watermark that fits a text best, with every other one that matches."""
    results = [
        build_detection(setup, score, document.sha256, document, localizer)
        for setup, (document, score) in zip(setups, findings, strict=True)
    ]
    best = results[0]
    if len(results) > 1:
        order = sorted(
            range(len(results)),
            key=lambda at: (min(findings[at][1].log_p, 0), -results[at].z_score),
        )
        # Offsets into a file's source are not offsets into its text.
        best = results[order[0]]
        matches = [
            match if results[at].text == best.text else replace(match, regions=())
            for at in order
            for match in results[at].matches
        ]
        best = replace(best, matches=tuple(matches))
    # "Not detected" has to hold of every watermark, and of the whole file.
    doubts = ["partly_unread" if is_partly_unread else None, *(r.doubt for r in (best, *results))]
    if not best.is_watermarked and (doubt := next(filter(None, doubts), None)) != best.doubt:
        return replace(best, verdict="inconclusive", doubt=cast(Doubt, doubt))
    return best


def build_detection(
    setup: Setup,
    score: Score,
    text_sha256: str,
    checked: CheckedText | None = None,
    localizer: str | None = None,
) -> Detection:
    """Correct a score for the number of watermarks that were tried, and give the verdict."""

    def corrected_log10(log_p: float) -> float:
        # Any of the watermarks might have come out best. This bound holds however alike they are.
        return min(0.0, log_p + math.log(setup.n_watermarks)) / math.log(10)

    log10_p, wm = corrected_log10(score.log_p), setup.watermark
    is_flagged = 10**log10_p <= setup.fpr
    verdict: Verdict = "watermarked"
    doubt: Doubt | None = None
    if not is_flagged:
        could_be_flagged = 10 ** corrected_log10(score.best_log_p) <= setup.fpr
        doubt = score.doubt or (None if could_be_flagged else "too_short")
        verdict = "inconclusive" if doubt else "not_detected"

    regions: tuple[Region, ...] = ()
    if is_flagged and score.passages and checked:
        spans = checked.spans(np.array([(p.start, p.stop - 1) for p in score.passages]).ravel())
        regions = tuple(
            Region(start, end, corrected_log10(passage.log_p), passage.payload)
            for passage, start, end in zip(
                score.passages, spans[::2, 0].tolist(), spans[1::2, 1].tolist(), strict=True
            )
        )
    matches: tuple[Match, ...] = ()
    if is_flagged:
        matches = (Match(setup.index, wm.name, wm.fingerprint, log10_p, score.payload, regions),)

    return Detection(
        verdict=verdict,
        p_value=10**log10_p,
        log10_p=log10_p,
        score=score.statistic,
        z_score=score.z_score,
        n_scored=score.n_scored,
        test=setup.test,
        fpr=setup.fpr,
        regions=regions,
        localizer=localizer if wm.unit == "token" else None,
        doubt=doubt,
        matches=matches,
        watermark_index=setup.index,
        caveat=setup.caveat,
        text_sha256=text_sha256,
        unit=wm.unit,
        # Unmarked text has a best payload too, which must name nobody.
        payload=score.payload if is_flagged else None,
        scheme=wm.name,
        key_fingerprint=wm.fingerprint,
        _provenance_json=setup.provenance_json,
        _unit_scores=score.units,
        _checked=checked if score.units else None,
    )
