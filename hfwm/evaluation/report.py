"""What `evaluate` returns."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hfwm.evaluation import views
from hfwm.evaluation.estimates import Estimate
from hfwm.results.page import fragment, page

FORMAT = "hfwm-report"
TITLE = "hfwm report"


@dataclass(frozen=True)
class Arm:
    """The answers under one watermark, or under none. A figure is None where nothing measured it.

    Attributes:
        perplexity: Of the answers after their prompts, under the judge.
        diversity: Between two answers to one prompt, from 0 (copies) to 1.
        watermark: The scheme, parameters, key fingerprint and test. It holds no key.
        evidence: An answer's mean -log10 p.
        detected_by_length: Answers cut to so many tokens. Shorter ones are left out.
        answers: For each prompt, its samples.
    """

    name: str
    tokens: Estimate | None
    perplexity: Estimate | None
    diversity: Estimate | None
    loop_rate: Estimate | None
    tokens_per_second: float
    watermark: dict[str, Any] | None = None
    detected: Estimate | None = None
    evidence: Estimate | None = None
    detected_by_length: dict[int, Estimate | None] = field(default_factory=dict)
    detected_after: dict[str, Estimate | None] = field(default_factory=dict)
    false_positives_unmarked: Estimate | None = None
    false_positives_human: Estimate | None = None
    answers: list[list[str]] = field(default_factory=list, repr=False)


@dataclass(frozen=True, repr=False)
class Report:
    """Prints as tables, and shows plots in a notebook. `report["TextSeal"]` is one arm.

    Attributes:
        settings: The models, sampling settings and sample sizes.
        left_intact: For each edit, the share of the answers' three-word runs that survive it.
        arms: The unmarked one, then one for each watermark.
    """

    settings: dict[str, Any]
    left_intact: dict[str, float]
    arms: list[Arm]

    def __getitem__(self, name: str) -> Arm:
        arms = {arm.name: arm for arm in self.arms}
        if name not in arms:
            raise KeyError(f"No arm {name!r} among {list(arms)}.")
        return arms[name]

    def to_dict(self) -> dict[str, Any]:
        """JSON-ready, with the answers and without any key."""
        return json.loads(json.dumps({"format": FORMAT, "version": 1, **asdict(self)}))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .json file, or one self-contained .html file. Only a report is overwritten."""
        path = check_destination(path)
        if path.suffix.lower() == ".json":
            content = json.dumps(self.to_dict(), indent=2) + "\n"
        else:
            content = page(TITLE, views.html(self))
        path.write_text(content, encoding="utf-8")

    def __repr__(self) -> str:
        return views.text(self)

    def _repr_html_(self) -> str:
        return fragment(views.html(self))


def check_destination(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".json", ".html", ".htm"):
        raise ValueError(f"A report is saved as .json or .html, and {path} is neither.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save the report in.")
    if path.exists():
        with path.open(errors="replace") as file:
            start = file.read(1000)
        # A watermark file ends in .json too, and a lost key orphans every text.
        if start and f'"format": "{FORMAT}"' not in start and f">{TITLE}</title>" not in start:
            raise FileExistsError(f"{path} exists and is not a report. Choose another name.")
    return path
