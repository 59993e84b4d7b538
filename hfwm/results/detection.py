"""The one result type, for every scheme and test."""

import pickle
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

from hfwm.results.viewable import Viewable

Verdict = Literal["watermarked", "not_detected", "inconclusive"]
# A shade pools this many counted units, so that a view does not spell out the green list. The
# pools do not overlap: each step of a sliding window would tell what came in and what went out.
POOL = 5
SHADE_Z_SCORES = (0.8, 1.6, 2.6)
SHADE_NAMES = ("none", "some", "more", "strong")


@dataclass(frozen=True, slots=True)
class Unit:
    """A token or sentence. `start` and `end` are characters of the text, or positions for ids."""

    start: int
    end: int
    counted: bool
    # Why it was not counted: "context", "repeat", "skipped" or "certain" for a token, and
    # "first" or "same cluster" for a sentence.
    reason: str | None
    # 0 to 3: how far the evidence stands above chance. Coarse enough to show.
    shade: int
    # As secret as the key, since they are computed from the exact keyed numbers: its evidence,
    # the standard score of that, and the standard score of the text up to here.
    evidence: float = field(repr=False)
    z_score: float = field(default=0.0, repr=False)
    running_z: float = field(default=0.0, repr=False)


@dataclass(frozen=True, slots=True)
class Region:
    """A marked passage. Its `log10_p` is corrected for the search that found it."""

    start: int
    end: int
    log10_p: float


@dataclass(frozen=True, repr=False)
class Detection(Viewable):
    """The answer for one text. It displays itself in a notebook.

    Attributes:
        verdict: "inconclusive" means not flagged, and too short for that to mean much.
            No verdict says that a person wrote the text.
        p_value: The chance, over a random key, that text written independently of it scores as
            high. Where this rounds to 0, `log10_p` still holds it.
        score: The test's statistic, and `z_score` its standard score.
        n_scored: How many tokens or sentences counted, as `unit` says.
        regions: The marked passages, from `locate`, whose method is in `localizer`.
        watermark_index: Which of the detector's watermarks this is about.
        caveat: Set where one key's false-positive rate can stray far from `fpr`.
        provenance: The scheme, key fingerprint, tokenizer, reader and versions.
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
    provenance: dict[str, Any] = field(hash=False)
    unit: Literal["token", "sentence"] = "token"
    _explain: Callable[[], list[Unit]] | None = field(default=None, compare=False)
    _text: str | Callable[[], list[str]] = field(default="", compare=False)

    @property
    def is_watermarked(self) -> bool:
        return self.verdict == "watermarked"

    @property
    def scheme(self) -> str:
        return self.provenance["scheme"]

    @property
    def key_fingerprint(self) -> str:
        return self.provenance["key_fingerprint"]

    @property
    def has_units(self) -> bool:
        return self._explain is not None

    @cached_property
    def text(self) -> str | list[str]:
        """What the spans point into: the text or, for ids, each position's share of it."""
        return self._text if isinstance(self._text, str) else self._text()

    @cached_property
    def units(self) -> list[Unit]:
        """Every token with its evidence, built on first use."""
        if self._explain is None:
            raise RuntimeError(
                "A pickled Detection has no units, since they can reveal the key. Nor has one "
                "from radioactivity."
            )
        return self._explain()

    def to_dict(self) -> dict[str, Any]:
        """JSON-ready, and without the text, the units or the key."""
        result = self.__getstate__()
        provenance = pickle.loads(pickle.dumps(result.pop("provenance")))  # faster than deepcopy
        result["regions"] = [asdict(region) for region in self.regions]
        return {"is_watermarked": self.is_watermarked, **result, **provenance}

    def html(self, *, reveal: bool = False, whole: bool = True) -> str:
        from hfwm.results.detection_view import detection_html

        return detection_html(self, reveal, whole)

    def export(self, *, reveal: bool = False) -> dict[str, Any]:
        result, names = self.to_dict(), ["start", "end", "counted", "reason", "shade"]
        if reveal:
            names += ["evidence", "z_score", "running_z"]
        else:
            result |= self._rounded()
        if self.has_units:
            result["text"] = self.text
            result["units"] = [{name: getattr(unit, name) for name in names} for unit in self.units]
        return result

    def _rounded(self) -> dict[str, Any]:
        """The exact score of a very short text or region is a keyed number."""
        figures = {name: round(getattr(self, name), 1) for name in ("log10_p", "score", "z_score")}
        regions = [asdict(own) | {"log10_p": round(own.log10_p, 1)} for own in self.regions]
        return {"p_value": float(f"{self.p_value:.2g}"), **figures, "regions": regions}

    def __repr__(self) -> str:
        # Rounded, because a notebook saves this beside the view.
        shown = {"verdict": self.verdict, **self._rounded()}
        regions = tuple(Region(**own) for own in shown.pop("regions"))
        shown |= {"n_scored": self.n_scored, "test": self.test, "fpr": self.fpr, "regions": regions}
        return f"Detection({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def __getstate__(self) -> dict[str, Any]:
        private = ("_explain", "_text", "text", "units")
        return {k: v for k, v in vars(self).items() if k not in private}

    def __deepcopy__(self, memo: object) -> "Detection":
        return self
