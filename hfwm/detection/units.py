"""Lays a batch's evidence out token by token, when a result is asked for its units."""

from collections.abc import Callable

import numpy as np

from hfwm.detection.documents import Document
from hfwm.detection.evidence import Evidence
from hfwm.detection.selection import COUNTED, REASONS, Selection
from hfwm.results.detection import Unit

# A shade pools this many tokens, so that a view does not spell out the green list.
SHADE_WINDOW = np.ones(5)
SHADE_Z_SCORES = (0.8, 1.6, 2.6)


def explainer(
    documents: list[Document], selection: Selection, evidence: Evidence
) -> Callable[[int], list[Unit]]:
    """Results keep this function, so it holds on to no more than units need, and not the key."""
    status, starts, bounds = selection.status, selection.starts, selection.bounds
    terms = evidence.values, evidence.means, evidence.variances

    def explain(index: int) -> list[Unit]:
        codes = status[starts[index] : starts[index + 1]]
        values, means, variances = (term[bounds[index] : bounds[index + 1]] for term in terms)
        all_values, shades = np.zeros(len(codes)), np.zeros(len(codes), int)
        if len(values):
            excess, spread = (
                np.convolve(x, SHADE_WINDOW)[2:-2] for x in (values - means, variances)
            )
            all_values[codes == COUNTED] = values
            shades[codes == COUNTED] = np.digitize(excess / np.sqrt(spread + 1e-12), SHADE_Z_SCORES)
        spans = documents[index].spans(np.arange(len(codes)))
        columns = (array.tolist() for array in (spans, codes, shades, all_values))
        return [
            Unit(start, end, code == COUNTED, REASONS[code], shade, value)
            for (start, end), code, shade, value in zip(*columns, strict=True)
        ]

    return explain
