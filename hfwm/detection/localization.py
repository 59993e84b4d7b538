"""Searches one text for marked passages, and corrects the p-value for that search."""

import math

from hfwm.arrays import Ids
from hfwm.detection.cover import cover
from hfwm.detection.posterior import posterior
from hfwm.detection.statistics import Statistic
from hfwm.prf.streams import payload_of
from hfwm.results.score import Passage

LOCALIZERS = {"posterior": posterior, "cover": cover}


def find_passages(
    statistic: Statistic, streams: Ids | None, method: str, log_fpr: float
) -> tuple[float, list[Passage]]:
    """The text's ln p and, if that is at most `log_fpr`, its passages in tokens."""
    candidates = [None] if streams is None else streams.tolist()
    cost, selection = math.log(len(candidates)), statistic.selection
    best = 0.0
    found: list[Passage] = []
    for stream in candidates:
        log_p, runs = LOCALIZERS[method](
            statistic, stream, slice(0, len(selection.places)), log_fpr - cost
        )
        best = min(best, log_p + cost)
        for run in runs:
            start = selection.places[run.start] - statistic.scheme.context_width
            start = max(start, found[-1].stop if found else 0)
            found.append(
                Passage(
                    int(start),
                    int(selection.places[run.stop - 1]) + 1,
                    run.log_p + cost,
                    payload_of(stream),
                )
            )
    return best, found
