"""The one result type, for every scheme and test."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Literal, Protocol, Self

import numpy as np

from hfwm.arrays import Ids
from hfwm.results.explanation import DOUBTS, NOT_DETECTED, WATERMARKED
from hfwm.results.score import Doubt, UnitScores
from hfwm.results.shading import evidence_curve, shaded_text
from hfwm.results.units import SHADE_NAMES, Unit, build_units
from hfwm.results.viewable import Viewable
from hfwm.secrecy import Json
from hfwm.views.rendering import render

Verdict = Literal["watermarked", "not_detected", "inconclusive"]
UnitName = Literal["token", "sentence"]


class CheckedText(Protocol):
    """What a result keeps of the one text that it is about."""

    def spans(self, units: Ids) -> Ids:
        """[n, 2], where these tokens or sentences are in the input as it was given."""

    def display_text(self) -> str | list[str]:
        """The text as given or, for ids, the text at each position."""


@dataclass(frozen=True, slots=True)
class Region:
    """A marked passage that a search found.

    Attributes:
        start: Where it begins, in characters of the text or in positions of the ids.
        end: One past where it ends.
        log10_p: Of this passage alone, corrected for the search that found it.
        payload: This passage's payload, under a watermark that has `payload_bits`.
    """

    start: int
    end: int
    log10_p: float
    payload: int | None = None


@dataclass(frozen=True, slots=True)
class Match:
    """One of a detector's watermarks that a text carries. `Detection` explains the fields."""

    watermark_index: int
    scheme: str
    key_fingerprint: str
    log10_p: float
    payload: int | None
    regions: tuple[Region, ...]


@dataclass(frozen=True, repr=False)
class Detection(Viewable):
    """The detector's answer for one text. It is true if the text is watermarked.

    It displays itself in a notebook. No verdict ever says that a person wrote the text.

    Attributes:
        verdict: "watermarked" if `p_value <= fpr`. Otherwise "not_detected", or "inconclusive"
            where a mark might well not have shown.
        doubt: Why it is inconclusive: "too_short", "too_predictable", "mostly_skipped" or
            "partly_unread". `explanation` has the same in words.
        p_value: The chance, over a random key, that text written independently of the key scores
            as high. It covers every search that was made: watermarks, voices, payloads, passages.
        log10_p: The same as a logarithm, which never underflows to 0.
        score: The test's statistic.
        z_score: How many standard deviations that lies above chance. It allows for the number of
            voices and payloads that were tried.
        n_scored: How many units counted.
        unit: "token" or "sentence".
        test: Which test ran.
        fpr: The false-positive rate at which a text is called watermarked.
        payload: The number that the mark carries. None unless the text is flagged, under a
            watermark that has `payload_bits`.
        regions: The marked passages, from `locate` or `detect_file`.
        localizer: The method by which they were searched for.
        scheme: The name of the scheme that the result is about.
        key_fingerprint: Names its key.
        watermark_index: Its place among the detector's watermarks.
        matches: Every watermark that flags the text, with its own passages, the best one first.
        caveat: Anything that limits what the result says.
        text_sha256: A hash of the input, to tie a stored result to it.

    Example:
        >>> detector = hfwm.Detector(hfwm.TextSeal(hfwm.new_key()), tokenizer)
        >>> result = detector.detect("Too short to tell.")
        >>> result.verdict, bool(result)
        ('inconclusive', False)
    """

    verdict: Verdict
    p_value: float
    log10_p: float
    score: float
    z_score: float
    n_scored: int
    test: str
    fpr: float
    regions: tuple[Region, ...]
    localizer: str | None
    watermark_index: int
    caveat: str | None
    text_sha256: str
    unit: UnitName
    payload: int | None
    scheme: str
    key_fingerprint: str
    # As text, so that the results of one detector share nothing that could be changed.
    _provenance_json: str
    doubt: Doubt | None = None
    matches: tuple[Match, ...] = ()
    _unit_scores: UnitScores | None = field(default=None, compare=False)
    _checked: CheckedText | None = field(default=None, compare=False)

    @property
    def is_watermarked(self) -> bool:
        """Whether the verdict is "watermarked"."""
        return self.verdict == "watermarked"

    @property
    def explanation(self) -> str:
        """The verdict in plain words for an outsider, with no score, passage or payload."""
        if self.verdict == "inconclusive":
            return DOUBTS[self.doubt or "too_short"][1]
        return WATERMARKED if self.is_watermarked else NOT_DETECTED

    @cached_property
    def provenance(self) -> dict[str, Json]:
        """How the result came about: the parameters, tokenizer, reader and library versions."""
        return json.loads(self._provenance_json)

    @property
    def has_units(self) -> bool:
        """False after pickling, and for a result of `radioactivity`."""
        return self._checked is not None

    @cached_property
    def text(self) -> str | list[str]:
        """What `units` and `regions` point into: the text or, for ids, each position's text."""
        return self._checked.display_text() if self._checked else ""

    @cached_property
    def units(self) -> list[Unit]:
        """Every token or sentence with its evidence, built on first use.

        Raises:
            RuntimeError: Unless `has_units`.
        """
        if self._checked is None or self._unit_scores is None:
            raise RuntimeError(
                "A pickled Detection has no units, since they can reveal the key. Nor has one "
                "from radioactivity."
            )
        everything = np.arange(len(self._unit_scores.reason_codes))
        return build_units(self._checked.spans(everything), self._unit_scores)

    def to_dict(self) -> dict[str, Json]:
        """Return the fields and the provenance, ready for JSON. It holds no text, units or key."""
        result = {name: getattr(self, name) for name in _PUBLIC_FIELDS}
        result["regions"] = [asdict(region) for region in self.regions]
        result["matches"] = [
            asdict(match) | {"regions": [*map(asdict, match.regions)]} for match in self.matches
        ]
        result["explanation"] = self.explanation
        return {"is_watermarked": self.is_watermarked} | result | json.loads(self._provenance_json)

    def export(self, *, reveal: bool = False) -> dict[str, Json]:
        """Return what `save` writes as JSON: `to_dict()` with the text and its units.

        Args:
            reveal: Include exact scores and each unit's evidence, which are as secret as the key.
        """
        result = (self if reveal else self._rounded_parts()).to_dict()
        names = ["start", "end", "counted", "reason", "shade"]
        if reveal:
            names += ["evidence", "z_score", "running_z"]
        else:
            result |= self._rounded()
        if self.has_units:
            result["text"] = self.text if isinstance(self.text, str) else [*self.text]
            result["units"] = [{name: getattr(unit, name) for name in names} for unit in self.units]
        return result

    def html(self, *, reveal: bool = False, whole: bool = True) -> str:
        if not self.has_units:
            return render("detection.html", result=self)
        return render(
            "detection.html",
            result=self,
            coloured=shaded_text(self, reveal=reveal, whole=whole),
            shade_names=SHADE_NAMES,
            curve=evidence_curve(self, reveal=reveal),
        )

    def _rounded(self) -> dict[str, Json]:
        """The exact score of a very short text or region is a PRF value."""
        figures = {name: round(getattr(self, name), 1) for name in ("log10_p", "score", "z_score")}
        return {"p_value": float(f"{self.p_value:.2g}"), **figures}

    def _rounded_parts(self) -> Self:
        matches = [replace(match, regions=_rounded(match.regions)) for match in self.matches]
        return replace(self, regions=_rounded(self.regions), matches=_rounded(matches))

    def __bool__(self) -> bool:
        return self.is_watermarked

    def __repr__(self) -> str:
        # Rounded, because a notebook saves this beside the view.
        shown: dict[str, object] = {"verdict": self.verdict, **self._rounded()}
        shown |= {"n_scored": self.n_scored, "test": self.test, "fpr": self.fpr}
        shown |= {} if self.payload is None else {"payload": self.payload}
        shown["regions"] = _rounded(self.regions)
        return f"Detection({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in (*_PUBLIC_FIELDS, "_provenance_json")}

    def __deepcopy__(self, memo: object) -> Self:
        return replace(self)


def _rounded[Part: (Region, Match)](parts: Iterable[Part]) -> tuple[Part, ...]:
    return tuple(replace(part, log10_p=round(part.log10_p, 1)) for part in parts)


_PUBLIC_FIELDS = tuple(f.name for f in fields(Detection) if not f.name.startswith("_"))
