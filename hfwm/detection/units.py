"""Lays evidence out by token or by sentence, when a result is asked for its units."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hfwm.detection.documents import Document
from hfwm.detection.evidence import Evidence
from hfwm.detection.selection import REASONS, Selection
from hfwm.results.detection import POOL, SHADE_Z_SCORES, Unit
from hfwm.results.spelling import spell
from hfwm.stats.tails import Floats


def lay_out(
    spans: Any, reasons: Sequence[str | None], values: Floats, means: Floats, variances: Floats
) -> list[Unit]:
    """Every unit has a span and a reason. Those that count have None, and the three terms."""
    counted = np.array([reason is None for reason in reasons], bool)
    shades, own, excess = np.zeros(len(counted), int), np.zeros((2, len(counted))), values - means
    own[:, counted] = values, _z(excess, variances)
    if n_pools := len(values) // POOL:
        pools = np.minimum(np.arange(len(values)) // POOL, n_pools - 1)
        pooled = _z(np.bincount(pools, excess), np.bincount(pools, variances))
        shades[counted] = np.digitize(pooled, SHADE_Z_SCORES)[pools]
    running = np.append(0, _z(excess.cumsum(), variances.cumsum()))[counted.cumsum()]
    starts, ends = np.reshape(spans, (-1, 2)).T.tolist()
    figures = shades.tolist(), *own.tolist(), running.tolist()
    return list(map(Unit, starts, ends, counted.tolist(), reasons, *figures))


def _z(excess: Any, variance: Any) -> Floats:
    return excess / np.sqrt(np.maximum(variance, 1e-12))


def explainer(
    documents: list[Document], selection: Selection, evidence: Evidence
) -> Callable[[int], list[Unit]]:
    """Results keep this function, so it holds on to no more than units need, and not the key."""
    status, starts, bounds = selection.status, selection.starts, selection.bounds
    terms = evidence.values, evidence.means, evidence.variances

    def explain(index: int) -> list[Unit]:
        reasons = [REASONS[code] for code in status[starts[index] : starts[index + 1]].tolist()]
        spans = documents[index].spans(np.arange(len(reasons)))
        return lay_out(spans, reasons, *(term[bounds[index] : bounds[index + 1]] for term in terms))

    return explain


def spelled(document: Document, tokenizer: Any) -> list[str]:
    """The text at each position of a row of ids. Prompt and padding have none."""
    positions = document.spans(np.arange(len(document.ids)))[:, 0].tolist()
    # A model can have more logits than its tokenizer has tokens.
    known = tokenizer is not None and document.ids.max(initial=0) < len(tokenizer)
    pieces = dict(
        zip(positions, spell(tokenizer if known else None, document.ids.tolist()), strict=True)
    )
    return [pieces.get(at, "") for at in range(max(positions, default=-1) + 1)]
