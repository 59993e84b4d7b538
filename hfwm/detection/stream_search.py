"""Finds the stream, which is the voice and the payload, under which a text scores highest.

The p-value is multiplied by the number of all streams. So a search that overlooks the best one
loses power, and never validity.
"""

import numpy as np

from hfwm.arrays import Floats, Ids
from hfwm.detection.statistics import Statistic

# Up to this many streams, each is scored on every token.
FEW_STREAMS = 16
# Among more, each round scores the next so many tokens, and then keeps this share of the streams.
FIRST_ROUND, LATER_ROUNDS, KEPT_SHARE = 40, 32, 0.25
SCORES_AT_ONCE = 2**14


def best_streams(statistic: Statistic, streams: Ids) -> tuple[Ids, Floats]:
    """Each text's best stream, and the scores of the counted tokens under those."""
    selection = statistic.selection
    starts, counts = selection.bounds[:-1], np.diff(selection.bounds)
    if len(streams) > FEW_STREAMS:
        runs = zip(starts, starts + counts, strict=True)
        best = np.array([shortlist(statistic, slice(*run), streams)[0] for run in runs])
        return best, statistic.values(np.repeat(best, counts), slice(None))

    best, highest = np.zeros(len(counts), np.int64), np.full(len(counts), -np.inf)
    best_values = np.zeros(len(selection.places))
    for stream in streams.tolist():
        values = statistic.values(stream, slice(None))
        totals = selection.sum_by_text(values)
        is_better = totals > highest
        best[is_better], highest[is_better] = stream, totals[is_better]
        np.copyto(best_values, values, where=np.repeat(is_better, counts))
    return best, best_values


def shortlist(statistic: Statistic, run: slice, streams: Ids) -> Ids:
    """The few streams that score highest on a run of counted tokens, the best first."""
    # The tokens whose scores vary most tell the most, so they come first.
    waiting = run.start + np.argsort(-statistic.variances[run], kind="stable")
    totals, size = np.zeros(len(streams)), FIRST_ROUND
    while len(waiting):
        size = size if len(streams) > FEW_STREAMS else len(waiting)
        totals += _totals(statistic, waiting[:size], streams)
        waiting, size = waiting[size:], LATER_ROUNDS
        if len(waiting) and len(streams) > FEW_STREAMS:
            n_kept = max(FEW_STREAMS, int(KEPT_SHARE * len(streams)))
            kept = np.argpartition(-totals, n_kept - 1)[:n_kept]
            streams, totals = streams[kept], totals[kept]
    return streams[np.argsort(-totals, kind="stable")[:FEW_STREAMS]]


def _totals(statistic: Statistic, tokens: Ids, streams: Ids) -> Floats:
    """[streams], the sum of these tokens' scores under each."""
    totals = np.empty(len(streams))
    step = max(1, SCORES_AT_ONCE // len(tokens))
    for at in range(0, len(streams), step):
        some = streams[at : at + step]
        values = statistic.values(np.repeat(some, len(tokens)), np.tile(tokens, len(some)))
        totals[at : at + step] = values.reshape(len(some), -1).sum(1)
    return totals
