"""Batches as `datasets.Dataset.map` gives and takes them."""

from collections.abc import Mapping
from typing import Any

from hfwm.results.detection import Detection

# Without `score`, since many datasets have a column of that name, which `map` would replace.
COLUMNS = ("verdict", "is_watermarked", "p_value", "log10_p", "z_score", "n_scored")


def texts_of(batch: Any, column: str) -> list[Any]:
    """A missing text counts as an empty one, which is inconclusive."""
    if isinstance(batch, Mapping):
        if column not in batch:
            raise ValueError(
                f"No column {column!r} among {list(batch)}. Name yours: map(..., input_columns=)."
            )
        batch = batch[column]
    if isinstance(batch, str | None):
        raise TypeError("A Detector maps over batches: pass batched=True. For one, use detect.")
    return ["" if text is None else text for text in batch]


def as_columns(results: list[Detection]) -> dict[str, list[Any]]:
    return {name: [getattr(result, name) for result in results] for name in COLUMNS}
