"""The round trip of answers that are rewritten elsewhere.

Each marked answer goes out as a row. It comes back with one more column for each kind of rewrite,
and is matched with the same answer, generated again from the seed.
"""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hfwm.errors import require
from hfwm.evaluation.figures import Arm
from hfwm.secrecy import Json, PathLike, parse_json, refuse_key

ANSWER_COLUMNS = ("watermark", "key_fingerprint", "number", "answer")
type RewritesLike = PathLike | Iterable[Mapping[str, object]]


@dataclass(frozen=True)
class RewrittenAnswer:
    """One row that came back.

    Attributes:
        place: What an error calls the row.
        rewrites: Its new texts, by the kind of rewrite.
    """

    place: str
    answer: str
    rewrites: dict[str, str]


class Rewrites:
    """The rows that came back, checked as far as is possible before any answer is generated.

    Args:
        given: A JSON Lines file, or its rows. None stands for no rewrites.
        fingerprints: The key of each watermark in the report, by the name of its arm.
        n_answers: How many answers each arm has.

    Attributes:
        counts: For each kind of rewrite, how many answers have one.
    """

    def __init__(
        self, given: RewritesLike | None, fingerprints: Mapping[str, str], n_answers: int
    ) -> None:
        self._rows: dict[str, dict[int, RewrittenAnswer]] = {arm: {} for arm in fingerprints}
        self.counts: dict[str, int] = {}
        if given is not None:
            for place, row in _numbered_rows(given):
                self._add(place, row, fingerprints, n_answers)
            require(self.counts, "No row has a rewrite. Add a column for each kind of rewrite.")

    def of_arm(self, arm: str, answers: Sequence[str]) -> dict[str, dict[int, str]]:
        """For each kind of rewrite, the new texts by the numbers of these answers."""
        rows = self._rows[arm]
        for number, row in rows.items():
            # Spreadsheets and scripts trim their cells.
            require(
                row.answer.strip() == answers[number].strip(),
                f"{row.place} matches no answer: {arm}'s answer {number} came out differently. "
                "Keep its answer column as it was, and use the same model, prompts, parameters, "
                "samples, sampling settings, batch_size, seed and kind of device as before.",
            )
        return {
            kind: {
                number: row.rewrites[kind] for number, row in rows.items() if kind in row.rewrites
            }
            for kind in self.counts
        }

    def _add(
        self, place: str, row: Mapping[str, object], fingerprints: Mapping[str, str], n_answers: int
    ) -> None:
        arm, fingerprint, number, answer = map(row.get, ANSWER_COLUMNS)
        if not (isinstance(arm, str) and isinstance(number, int) and isinstance(answer, str)):
            raise ValueError(
                f"{place} must keep these columns as they were saved: {', '.join(ANSWER_COLUMNS)}."
            )
        require(
            arm in fingerprints and fingerprints[arm] == fingerprint,
            f"{place} matches no answer: it is of another watermark or key than these: "
            f"{', '.join(f'{name} (key {key})' for name, key in fingerprints.items())}.",
        )
        require(0 <= number < n_answers, f"{place} matches no answer: each arm has {n_answers}.")
        require(number not in self._rows[arm], f"{place} is about the same answer as another.")

        rewrites = {}
        for kind, text in row.items():
            if kind in ANSWER_COLUMNS or _is_blank(text):
                continue
            if not isinstance(text, str):
                raise ValueError(f"{place} has no text in {kind!r}. Each new column is a rewrite.")
            rewrites[kind] = text
            self.counts[kind] = self.counts.get(kind, 0) + 1
        self._rows[arm][number] = RewrittenAnswer(place, answer, rewrites)


def answer_rows(arms: Iterable[Arm]) -> list[dict[str, Json]]:
    """The rows that go out. They hold no score, so that whoever rewrites them works blind."""
    return [
        dict(zip(ANSWER_COLUMNS, (arm.name, arm.watermark["key_fingerprint"], *pair), strict=True))
        for arm in arms
        if arm.watermark
        for pair in enumerate(text for samples in arm.answers for text in samples)
    ]


def holds_only_answers(path: Path) -> bool:
    """Whether a file is as it went out, so that no rewrite would be lost with it."""
    try:
        return all(tuple(row) == ANSWER_COLUMNS for _, row in _numbered_rows(path))
    except ValueError:
        return False


def _numbered_rows(given: RewritesLike) -> Iterator[tuple[str, Mapping[str, object]]]:
    if not isinstance(given, str | os.PathLike):
        for number, row in enumerate(given, 1):
            require(isinstance(row, Mapping), "rewrites must be a file, or a list of dicts.")
            yield f"Row {number} of the rewrites", row
        return
    refuse_key(given, "a file of rewrites")
    with Path(given).expanduser().open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                kind = f"JSON Lines (line {number} of {given})"
                yield f"Line {number} of {given}", parse_json(line, kind)


def _is_blank(cell: object) -> bool:
    """An answer need not be rewritten. pandas fills such cells with NaN."""
    return cell is None or cell == "" or (isinstance(cell, float) and math.isnan(cell))
